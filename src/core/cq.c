#include "core/cq.h"

#include "core/channel.h"
#include "core/cq_audit.h"
#include "core/cq_sources.h"
#include "core/cq_table.h"
#include "core/events.h"
#include "shm/heap.h"

#include <errno.h>
#include <stdlib.h>

static void free_parts(struct cq *cq)
{
    if (cq->shared && !load_relaxed(&cq->abandoned))
        heap_free(cq->shared, sizeof(*cq->shared));
    free(cq->buckets);
    free(cq->ring);
}

int cq_init(struct cq *cq, uint32_t entries, struct channel *channel)
{
    cq->mask = (uint32_t)next_power_of_two((uint64_t)entries + 1) - 1;
    cq->ibv.cqe = (int)cq->mask;
    cq->ring = aligned_alloc(CACHE_LINE, ((size_t)cq->mask + 1) * sizeof(*cq->ring));
    cq->shared = heap_allocate(sizeof(*cq->shared));
    cq->channel = channel;
    cq->auditor.expired = cq_audit;
    if (!cq->ring || !cq->shared || !cq_table_add(cq)) {
        free_parts(cq);
        return ENOMEM;
    }
    store_relaxed(&cq->shared->index, cq->index);
    store_relaxed(&cq->shared->signal, CQ_AUDIT_DEFERRED);
    if (channel)
        channel_add(channel, cq);
    return 0;
}

void cq_release(struct cq *cq)
{
    cq_table_remove(cq);
    service_cancel(&cq->auditor);
    if (cq->channel)
        channel_remove(cq->channel, cq);
    object_retire_events(&cq->object);
    if (cq->channel)
        channel_put(cq->channel);
    free_parts(cq);
}

COLD void cq_overflow(struct cq *cq)
{
    if (!cq->overflowed)
        async_event_raise(&cq->object, &cq->ibv, IBV_EVENT_CQ_ERR);
    cq->overflowed = true;
}

void cq_do_duty(struct cq *cq, enum cq_duty duty, uint32_t count)
{
    if (duty == DUTY_WAKE) {
        if (cq->channel)
            channel_wake(cq->channel, 1);
        cq_signal_woken(cq->shared, count);
    } else if (duty == DUTY_AUDIT) {
        cq_audit_soon(cq);
    }
}

int cq_poll(struct cq *cq, int count, struct ibv_wc *wcs)
{
    cq_lock(cq);
    if (cq->source_count)
        cq_sources_poll(cq);
    int taken = 0;
    for (; taken < count && cq->head != cq->tail; taken++) {
        const struct completion *completion = &cq->ring[cq->head++ & cq->mask];
        wcs[taken] = completion->wc;
        if (completion->retired)
            store_release(completion->retired, completion->retires);
    }
    if (taken && cq->channel) {
        cq->left_backlog = cq->head != cq->tail;
        if (cq->left_backlog)
            channel_note_backlog(cq->channel);
    }
    spin_unlock(&cq->lock);
    return taken;
}

void cq_arm(struct cq *cq, bool solicited_only)
{
    if (!cq->channel)
        return;
    cq_lock(cq);
    cq->look_deep = true;
    cq->left_backlog = false;
    atomic_fetch_or(&cq->shared->signal, CQ_ARMED_SOLICITED | (solicited_only ? 0 : CQ_ARMED));
    cq_unlock(cq);
}

void cq_purge(struct cq *cq, uint32_t qpn)
{
    uint32_t kept = cq->head;
    for (uint32_t position = cq->head; position != cq->tail; position++)
        if (cq->ring[position & cq->mask].wc.qp_num != qpn)
            cq->ring[kept++ & cq->mask] = cq->ring[position & cq->mask];
    cq->tail = kept;
}
