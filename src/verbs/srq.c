/* Shared receive queues. */
#include "core/events.h"
#include "core/receive_queue.h"
#include "verbs/objects.h"

#include <stdlib.h>

static _Atomic uint32_t count;

static void release(struct object *object)
{
    struct srq *srq = container_of(object, struct srq, object);
    object_retire_events(object);
    receive_queue_release(&srq->queue);
    object_unuse(&pd_of(srq->ibv.pd)->object);
    atomic_fetch_sub(&count, 1);
    free(srq);
}

NONIC_EXPORT struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *wanted)
{
    struct ibv_srq_attr *size = &wanted->attr;
    if (!size->max_wr || size->max_wr > MAX_SRQ_WR || size->max_sge > MAX_SGE)
        return fail_null(EINVAL);
    struct srq *srq = object_allocate(pd->context, sizeof(*srq));
    if (!srq)
        return NULL;
    uint32_t max_sge = (uint32_t)max_u64(size->max_sge, 1);
    if (atomic_fetch_add(&count, 1) >= MAX_SRQ ||
        !receive_queue_init(&srq->queue, size->max_wr, max_sge, pd->handle, true)) {
        atomic_fetch_sub(&count, 1);
        free(srq);
        return fail_null(ENOMEM);
    }
    size->max_sge = max_sge;
    srq->queue.mode = QUEUE_OPEN;
    srq->ibv.context = pd->context;
    srq->ibv.srq_context = wanted->srq_context;
    srq->ibv.pd = pd;
    object_use(&pd_of(pd)->object);
    object_register(&srq->object, pd->context, release);
    return &srq->ibv;
}

NONIC_EXPORT int ibv_destroy_srq(struct ibv_srq *ibv)
{
    return with_errno(object_destroy(&srq_of(ibv)->object));
}

NONIC_EXPORT int ibv_modify_srq(struct ibv_srq *ibv, struct ibv_srq_attr *attributes, int mask)
{
    struct srq *srq = srq_of(ibv);
    if (mask & IBV_SRQ_MAX_WR)
        return with_errno(EOPNOTSUPP);
    if (object_is_inherited(&srq->object) || mask & ~IBV_SRQ_LIMIT ||
        (mask && attributes->srq_limit > srq->queue.depth))
        return with_errno(EINVAL);
    if (mask)
        atomic_store(&srq->queue.ring.shared->limit, attributes->srq_limit);
    return 0;
}

NONIC_EXPORT int ibv_query_srq(struct ibv_srq *ibv, struct ibv_srq_attr *attributes)
{
    struct srq *srq = srq_of(ibv);
    if (object_is_inherited(&srq->object))
        return with_errno(EINVAL);
    *attributes = (struct ibv_srq_attr){srq->queue.depth, srq->queue.ring.max_sge,
                                        atomic_load(&srq->queue.ring.shared->limit)};
    return 0;
}

int verbs_post_srq_recv(struct ibv_srq *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
    struct srq *srq = srq_of(ibv);
    if (unlikely(object_is_inherited(&srq->object))) {
        *bad_wr = wr;
        return EINVAL;
    }
    return receive_queue_post(&srq->queue, wr, bad_wr);
}
