/* Turning a receive queue's arrivals into completions. Callers hold the lock of the source's CQ. */
#pragma once

#include "core/receive_queue.h"

enum harvest_kind {
    HARVEST_QUICK, /* Stops at the first receive that has not arrived. */
    HARVEST_DEEP,  /* Goes past those that are claimed but unfinished. */
    /* Deep, and the kernel copies the payloads: the program may have freed their buffers. */
    HARVEST_UNATTENDED,
};

void harvest(struct source *source, enum harvest_kind kind);

/* Takes back the receives that dead senders had claimed. True if some claims are unfinished. */
bool harvest_reclaim(struct source *source);

static ALWAYS_INLINE bool source_may_have_arrivals(const struct source *source)
{
    const struct receive_queue *queue = source->queue;
    return ring_has_arrival(&queue->ring, load_relaxed(&queue->head)) ||
           (queue->held &&
            (load_relaxed(&source->first_parked) != NO_SLOT ||
             load_relaxed(&queue->straggler_count) || load_relaxed(&queue->skips_ahead)));
}
