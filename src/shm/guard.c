#include "shm/guard.h"

#include "shm/home.h"
#include "shm/peer.h"

/* A visit seldom takes longer, so only then is it worth asking whether the visitor lives. */
#define ORDINARY_VISIT (200 * MICROSECOND)
/* Far longer than a processor keeps a store to itself. */
#define STORES_LAND MILLISECOND
/* Only a corrupt row stays full for this long. */
#define ROW_STUCK (5 * SECOND)

void guard_enter_any(struct guard *guard, struct guard_row *row)
{
    uint64_t start = 0;
    for (unsigned round = 0;; back_off(&round)) {
        for (unsigned i = 0; i < GUARD_LINES * GUARDS_PER_LINE; i++) {
            guard->word = &row->lines[i % GUARD_LINES].words[i / GUARD_LINES];
            uint64_t idle = 0;
            if (!load_relaxed(guard->word) &&
                atomic_compare_exchange_strong(guard->word, &idle, guard->value))
                return;
        }
        if (!start)
            start = clock_now();
        if (clock_now() - start > ROW_STUCK) {
            atomic_store(guard->word, guard->value);
            return;
        }
    }
}

enum departure {
    VISITOR_LEFT,
    VISITOR_EVICTED,
    VISITOR_STAYS,
};

static bool clear_if_gone(uint32_t row, _Atomic uint64_t *word, uint64_t value)
{
    if (!visitor_is_gone(row))
        return false;
    atomic_compare_exchange_strong(word, &value, 0);
    return true;
}

static enum departure await_departure(const struct drain *drain, uint32_t row,
                                      _Atomic uint64_t *word, uint64_t value)
{
    if (value & GUARD_EVICTED)
        return clear_if_gone(row, word, value) ? VISITOR_LEFT : VISITOR_EVICTED;
    /* Our own threads are never stopped without us. */
    bool evictable = !(value & GUARD_CROSS) && row != home.first_block;
    uint64_t start = clock_now();
    for (unsigned round = 0; atomic_load(word) == value; back_off(&round)) {
        uint64_t waited = clock_now() - start;
        if (waited > ORDINARY_VISIT && clear_if_gone(row, word, value))
            break;
        if (!evictable && !drain->may_wait_long && waited > STORES_LAND)
            return VISITOR_STAYS;
        if (evictable && waited > drain->patience)
            atomic_compare_exchange_strong(word, &(uint64_t){value}, value | GUARD_EVICTED);
    }
    if (atomic_load(word) != (value | GUARD_EVICTED))
        return VISITOR_LEFT;
    for (start = clock_now(); clock_now() - start < STORES_LAND;)
        clock_sleep(STORES_LAND);
    return VISITOR_EVICTED;
}

/* A visit that changes its word learns that it is over, but may then still give a claim back. So
 * the word after that one is waited for too. */
static bool drain_word(struct drain *drain, uint32_t row, _Atomic uint64_t *word)
{
    for (unsigned change = 0; change < 2; change++) {
        uint64_t value = atomic_load(word);
        if (!value || !drain->concerns(drain, value))
            break;
        enum departure departure = await_departure(drain, row, word, value);
        if (departure == VISITOR_STAYS)
            return false;
        if (departure == VISITOR_EVICTED) {
            drain->found_evicted = true;
            if (drain->evicted)
                drain->evicted(drain, value);
            break;
        }
    }
    return true;
}

static bool drain_row(struct drain *drain, uint32_t row)
{
    for (unsigned line = 0; line < GUARD_LINES; line++)
        for (unsigned word = 0; word < GUARDS_PER_LINE; word++)
            if (!drain_word(drain, row, &home.header->rows[row].lines[line].words[word]))
                return false;
    return true;
}

bool guards_drain(struct drain *drain)
{
    full_barrier();
    for (uint32_t word = 0; word < QPN_BLOCK_COUNT / 64; word++)
        for (uint64_t rows = atomic_load(&home.header->rows_in_use[word]); rows; rows &= rows - 1)
            if (!drain_row(drain, word * 64 + (uint32_t)__builtin_ctzll(rows)))
                return false;
    return true;
}
