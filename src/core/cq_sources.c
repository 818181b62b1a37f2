#include "core/cq_sources.h"

#include "base/weak_order.h"
#include "core/access.h"
#include "core/harvest.h"

#include <stdlib.h>
#include <string.h>

/* Every so many polls look past unfinished claims, and for hot buckets that have gone quiet. */
#define REVIEW_PERIOD 64U
#define QUIET_POLLS 256U
/* So few cost less to read than to have marked, however quiet they are, unless sources share them.
 */
#define ALWAYS_HOT 4U

/* Serialises the making and ending of sources. Taken before a CQ's lock. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void reset_lock(void)
{
    pthread_mutex_init(&lock, NULL);
}

static __attribute__((constructor)) void register_fork_handler(void)
{
    pthread_atfork(NULL, NULL, reset_lock);
}

void cq_sources_freeze(void)
{
    pthread_mutex_lock(&lock);
}

void cq_sources_thaw(void)
{
    pthread_mutex_unlock(&lock);
}

void cq_sources_lock_cqs(struct receive_queue *queue)
{
    list_for_each(link, &queue->sources)
        cq_lock(container_of(link, struct source, queue_link)->cq);
}

void cq_sources_unlock_cqs(struct receive_queue *queue)
{
    list_for_each(link, &queue->sources)
        cq_unlock(container_of(link, struct source, queue_link)->cq);
}

static bool add_buckets(struct cq *cq)
{
    uint32_t count = cq->bucket_count ? 2 * cq->bucket_count : 2;
    struct source **buckets = calloc(count, sizeof(struct source *));
    if (!buckets)
        return false;
    struct source **old = cq->buckets;
    if (old)
        memcpy(buckets, old, cq->bucket_count * sizeof(struct source *));
    cq_lock(cq);
    cq->buckets = buckets;
    cq->bucket_count = count;
    cq_unlock(cq);
    free(old);
    return true;
}

/* Sources share a bucket only when there are more of them than a ready set has members. */
static bool choose_bucket(struct cq *cq, uint32_t *bucket)
{
    if (cq->source_count >= cq->bucket_count && cq->bucket_count < READY_SET_SIZE &&
        !add_buckets(cq))
        return false;
    do
        *bucket = cq->next_bucket++ & (cq->bucket_count - 1);
    while (cq->buckets[*bucket] && cq->source_count < cq->bucket_count);
    return true;
}

/* With one hot source no other can be starved. The rest of the conditions need the ring. */
static void choose_sole_queue(struct cq *cq)
{
    const struct source *source = cq->hot_count == 1 ? cq->buckets[cq->hot[0].bucket] : NULL;
    bool is_sole = source && cq->source_count == 1 && !source->queue->held && !cq->channel &&
                   !cq->times && cq->demand <= cq->mask;
    cq->sole_queue = is_sole ? source->queue : NULL;
}

static struct source *add_source(struct cq *cq, struct receive_queue *queue)
{
    uint32_t bucket = 0;
    struct source *source = choose_bucket(cq, &bucket) ? malloc(sizeof(*source)) : NULL;
    if (!source)
        return NULL;
    *source = (struct source){queue, cq, cq->buckets[bucket], bucket, .first_parked = NO_SLOT};
    list_append(&queue->sources, &source->queue_link);
    cq_lock(cq);
    cq->buckets[bucket] = source;
    cq->source_count++;
    choose_sole_queue(cq);
    cq_unlock(cq);
    cq_add_demand(cq, queue->depth);
    return source;
}

struct source *cq_source_get(struct cq *cq, struct receive_queue *queue)
{
    struct source *source = NULL;
    pthread_mutex_lock(&lock);
    list_for_each(link, &queue->sources)
        if (container_of(link, struct source, queue_link)->cq == cq)
            source = container_of(link, struct source, queue_link);
    if (!source)
        source = add_source(cq, queue);
    if (source)
        source->users++;
    pthread_mutex_unlock(&lock);
    return source;
}

static void set_watched(struct cq *cq, uint32_t bucket, bool watched)
{
    _Atomic uint64_t *word = &cq->shared->watched[bucket / 64];
    if (watched)
        atomic_fetch_or(word, UINT64_C(1) << bucket % 64);
    else
        atomic_fetch_and(word, ~(UINT64_C(1) << bucket % 64));
}

static void cool(struct cq *cq, struct hot_bucket *hot)
{
    uint32_t bucket = hot->bucket;
    *hot = cq->hot[--cq->hot_count];
    set_watched(cq, bucket, false);
    barrier_after_update();
    /* A sender may have just seen it watched. */
    ready_set_add(&cq->shared->ready, bucket);
}

void cq_source_put(struct source *source)
{
    struct cq *cq = source->cq;
    pthread_mutex_lock(&lock);
    bool last = --source->users == 0;
    if (last) {
        list_remove(&source->queue_link);
        cq_add_demand(cq, -(int64_t)source->queue->depth);
        cq_lock(cq);
        struct source **link = &cq->buckets[source->bucket];
        while (*link != source)
            link = &(*link)->sibling;
        *link = source->sibling;
        cq->source_count--;
        for (unsigned i = 0; i < cq->hot_count; i++)
            if (cq->hot[i].bucket == source->bucket)
                cool(cq, &cq->hot[i]);
        choose_sole_queue(cq);
        cq_unlock(cq);
    }
    pthread_mutex_unlock(&lock);
    if (last)
        free(source);
}

void cq_add_demand(struct cq *cq, int64_t depth)
{
    cq_lock(cq);
    cq->demand += (uint64_t)depth;
    choose_sole_queue(cq);
    if (cq->demand > cq->mask)
        atomic_fetch_or(&cq->shared->signal, CQ_AUDIT_ANY);
    barrier_after_update();
    cq_unlock(cq);
}

static void harvest_bucket(struct cq *cq, uint32_t bucket, enum harvest_kind kind)
{
    for (struct source *source = cq->buckets[bucket]; source; source = source->sibling)
        harvest(source, kind);
}

static void warm(struct cq *cq, uint32_t bucket)
{
    if (cq->hot_count == HOT_BUCKETS)
        return;
    for (unsigned i = 0; i < cq->hot_count; i++)
        if (cq->hot[i].bucket == bucket)
            return;
    cq->hot[cq->hot_count++] = (struct hot_bucket){bucket, cq->polls};
    set_watched(cq, bucket, true);
    choose_sole_queue(cq);
}

static void poll_ready(uint32_t bucket, void *argument)
{
    struct cq *cq = argument;
    if (bucket >= cq->bucket_count)
        return;
    uint32_t tail = cq->tail;
    harvest_bucket(cq, bucket, HARVEST_DEEP);
    if (cq->tail != tail)
        warm(cq, bucket);
}

static NOINLINE void review_hot_buckets(struct cq *cq)
{
    cq->look_deep = false;
    for (unsigned i = cq->hot_count; i--;) {
        harvest_bucket(cq, cq->hot[i].bucket, HARVEST_DEEP);
        const struct source *source = cq->buckets[cq->hot[i].bucket];
        bool is_cheap = cq->hot_count <= ALWAYS_HOT && !(source && source->sibling);
        if (!is_cheap && cq->polls - cq->hot[i].last_busy_poll > QUIET_POLLS)
            cool(cq, &cq->hot[i]);
    }
}

void cq_sources_poll(struct cq *cq)
{
    for (struct hot_bucket *hot = cq->hot; hot < cq->hot + cq->hot_count; hot++) {
        for (struct source *source = cq->buckets[hot->bucket]; source; source = source->sibling) {
            if (source_may_have_arrivals(source)) {
                harvest(source, HARVEST_QUICK);
                hot->last_busy_poll = cq->polls;
            } else if (source->queue->receiver) {
                receive_queue_prepare_post(source->queue);
            }
        }
    }
    if (unlikely(++cq->polls % REVIEW_PERIOD == 0 || cq->look_deep))
        review_hot_buckets(cq);
    if (unlikely(!ready_set_is_empty(&cq->shared->ready)))
        ready_set_drain(&cq->shared->ready, poll_ready, cq);
}

void cq_sources_settle(struct cq *cq)
{
    /* Every bucket, as a sender may have stopped before it marked its own. */
    access_begin();
    for (uint32_t bucket = 0; bucket < cq->bucket_count; bucket++)
        harvest_bucket(cq, bucket, HARVEST_UNATTENDED);
    access_end();
}

void cq_settle(struct cq *cq)
{
    cq_lock(cq);
    cq_sources_settle(cq);
    cq_unlock(cq);
}
