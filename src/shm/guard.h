/* How an owner knows that no visitor is using something that it is taking away.
 *
 * A visitor announces the QP and the region it is about to use in a guard word, with a full
 * barrier, and only then checks that they are still there. The owner withdraws the object, passes
 * a full barrier, and waits for every word that names it to change.
 *
 * A visitor that stays put may be stopped for good. Unless it is inside a cross-memory call, the
 * owner then evicts it: marks its word, and abandons all shared memory that it could still touch.
 */
#pragma once

#include "base/clock.h"
#include "base/weak_order.h"
#include "shm/layout.h"

/* How long an owner waits for a visitor of something that it is taking away. */
#define GUARD_PATIENCE (100 * MILLISECOND)
/* The pause between drains that a visitor has outlasted. */
#define GUARD_RETRY (10 * MILLISECOND)

#define GUARD_KEY_SHIFT 32
#define GUARD_QPN_SHIFT 8
#define GUARD_EVICTED UINT64_C(0x80)
#define GUARD_CROSS UINT64_C(0x40)
#define GUARD_SEQUENCE UINT64_C(0x3f) /* Makes one visit look different from the last. */

struct guard {
    _Atomic uint64_t *word;
    uint64_t value; /* What we last stored there. */
};

static inline uint32_t guard_key(uint64_t value)
{
    return (uint32_t)(value >> GUARD_KEY_SHIFT);
}

static inline uint32_t guard_qpn(uint64_t value)
{
    return (uint32_t)value >> GUARD_QPN_SHIFT;
}

static inline uint64_t guard_next_value(const struct guard *guard, uint32_t qpn, uint32_t key)
{
    return (uint64_t)key << GUARD_KEY_SHIFT | qpn << GUARD_QPN_SHIFT |
           ((guard->value + 1) & GUARD_SEQUENCE);
}

/* Finds a word that no other thread of this process is using, and stores guard->value in it. */
void guard_enter_any(struct guard *guard, struct guard_row *row);

/* `guard->word` starts as any word of the row, and `qpn` is not zero. */
static ALWAYS_INLINE void guard_enter(struct guard *guard, struct guard_row *row, uint32_t qpn,
                                      uint32_t key)
{
    uint64_t idle = 0;
    guard->value = guard_next_value(guard, qpn, key);
    if (unlikely(!atomic_compare_exchange_strong(guard->word, &idle, guard->value)))
        guard_enter_any(guard, row);
    barrier_after_update();
}

/* Announces another region, or a cross-memory call. False if we were evicted. */
static inline bool guard_change(struct guard *guard, uint32_t key, bool cross)
{
    uint64_t expected = guard->value;
    uint64_t next = guard_next_value(guard, guard_qpn(expected), key) | (cross ? GUARD_CROSS : 0);
    if (unlikely(!atomic_compare_exchange_strong(guard->word, &expected, next)))
        return false;
    barrier_after_update();
    guard->value = next;
    return true;
}

/* If so, all earlier copies reached the owner's real pages. The owner leaves time for stores in
 * flight, so there is no barrier here. */
static ALWAYS_INLINE bool guard_holds(const struct guard *guard)
{
    load_barrier();
    return load_relaxed(guard->word) == guard->value;
}

static ALWAYS_INLINE void guard_leave(struct guard *guard)
{
    store_release(guard->word, 0);
}

/* The owner's side. */
struct drain {
    bool (*concerns)(struct drain *drain, uint64_t guard_value);
    /* Called for each evicted visitor, whether evicted now or earlier. May be NULL. */
    void (*evicted)(struct drain *drain, uint64_t guard_value);
    uint64_t patience;  /* Before an eviction. */
    bool may_wait_long; /* For a visitor that cannot be evicted. */
    bool found_evicted; /* Result. */
};

/* Waits for the visitors of the home segment that `drain` concerns. False only if one cannot be
 * evicted and `may_wait_long` is not set. The caller must not be inside a guard. */
bool guards_drain(struct drain *drain);
