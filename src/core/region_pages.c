#include "core/region_pages.h"

#include "base/clock.h"
#include "base/options.h"
#include "base/spinlock.h"
#include "core/access.h"
#include "core/cq_table.h"
#include "memory/extent.h"
#include "memory/snapshot.h"
#include "shm/guard.h"

#include <pthread.h>
#include <string.h>

/* Eviction can break the visitor's connection, so one that does nothing wrong gets longer. */
#define BYSTANDER_PATIENCE SECOND

/* Regions that allow deferred payloads lie in a tree of their own, so that a new region finds what
 * it needs without looking at every region that it overlaps. */
enum {
    PLAIN,
    DEFERRABLE,
    TREE_COUNT
};

static struct {
    pthread_mutex_t lock;      /* Guards regions, trees and extents. */
    struct spinlock tree_lock; /* Held too while a tree changes, so either allows reading. */
    struct interval *trees[TREE_COUNT];
    _Atomic size_t count;
} pages = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* The C library may unmap memory on our behalf, which comes back through the hooks. */
static THREAD_LOCAL bool holds_lock;

static void lock(void)
{
    pthread_mutex_lock(&pages.lock);
    holds_lock = true;
}

static void unlock(void)
{
    holds_lock = false;
    pthread_mutex_unlock(&pages.lock);
}

static unsigned tree_of(const struct region *region)
{
    return region->facts.flags & REGION_DEFERRABLE ? DEFERRABLE : PLAIN;
}

static struct region *next_in(unsigned tree, const struct region *previous, uint64_t start,
                              uint64_t end)
{
    struct interval *found =
        interval_next(pages.trees[tree], previous ? &previous->range : NULL, start, end);
    return found ? container_of(found, struct region, range) : NULL;
}

static struct region *next_region(const struct region *previous, uint64_t start, uint64_t end)
{
    if (previous && tree_of(previous) == DEFERRABLE)
        return next_in(DEFERRABLE, previous, start, end);
    struct region *found = next_in(PLAIN, previous, start, end);
    return found ? found : next_in(DEFERRABLE, NULL, start, end);
}

#define for_each_region(each, start, end) \
    for (struct region * (each) = NULL; ((each) = next_region(each, start, end));)

static void change_tree(void (*change)(struct interval **, struct interval *),
                        struct region *region)
{
    spin_lock(&pages.tree_lock);
    change(&pages.trees[tree_of(region)], &region->range);
    spin_unlock(&pages.tree_lock);
}

static void publish(const struct region *region)
{
    struct shared_region *shared = region->shared;
    uint64_t words[ARRAY_SIZE(shared->facts)] = {0};
    if (!region->withdrawn)
        memcpy(words, &region->facts, sizeof(words));
    uint32_t version = load_relaxed(&shared->version) | 1;
    atomic_store(&shared->version, version);
    for (size_t i = 0; i < ARRAY_SIZE(words); i++)
        store_release(&shared->facts[i], words[i]);
    store_release(&shared->version, version + 1);
}

static void change_flags(struct region *region, uint32_t set, uint32_t clear)
{
    __atomic_store_n(&region->facts.flags, (region->facts.flags | set) & ~clear, __ATOMIC_RELEASE);
    publish(region);
}

struct range_drain {
    struct drain drain;
    uint64_t start, end;
};

static bool visits_range(struct drain *drain, uint64_t guard_value)
{
    const struct range_drain *range = container_of(drain, struct range_drain, drain);
    uint32_t key = guard_key(guard_value);
    const struct region *region = table_entry(&region_table, segment_region_index(&home, key));
    return key && region && region->range.start < range->end && range->start < region->range.end;
}

/* True if a visitor had to be evicted. */
static bool drain_range(uint64_t start, uint64_t end)
{
    struct range_drain range = {
        {.concerns = visits_range, .patience = BYSTANDER_PATIENCE, .may_wait_long = true},
        start,
        end,
    };
    guards_drain(&range.drain);
    return range.drain.found_evicted;
}

static void move_back(struct extent *extent, bool found_evicted)
{
    uint64_t start = extent->range.start;
    uint64_t end = extent->range.end;
    for_each_region(region, start, end)
    {
        if (region->facts.extent_offset == extent->offset)
            region->facts.extent_length = 0;
        change_flags(region, REGION_FROZEN, 0);
    }
    if (next_region(NULL, start, end) && drain_range(start, end))
        found_evicted = true;
    extent_move_back(extent, found_evicted);
    for_each_region(region, start, end) change_flags(region, 0, REGION_FROZEN);
}

static void move_back_range(uint64_t start, uint64_t end, bool found_evicted)
{
    for (struct extent *extent = NULL; (extent = extent_next(NULL, start, end));)
        move_back(extent, found_evicted);
}

static void make_hole(uint64_t start, uint64_t end)
{
    for_each_region(region, start, end)
    {
        struct region_facts *facts = &region->facts;
        if (facts->flags & IBV_ACCESS_ON_DEMAND)
            continue; /* It follows whatever is mapped there. */
        bool holed = facts->flags & REGION_HOLED;
        __atomic_store_n(&facts->hole_start, holed ? min_u64(facts->hole_start, start) : start,
                         __ATOMIC_RELAXED);
        __atomic_store_n(&facts->hole_end, holed ? max_u64(facts->hole_end, end) : end,
                         __ATOMIC_RELAXED);
        change_flags(region, REGION_HOLED, 0);
    }
}

/* Memory that was unmapped unseen may have been mapped anew, and is not what peers would reach. */
static void notice_losses(uint64_t start, uint64_t end)
{
    for (struct extent *extent = extent_next(NULL, start, end); extent;) {
        struct extent *next = extent_next(extent, start, end);
        uint64_t lost_start = 0;
        uint64_t lost_end = 0;
        if (extent_find_loss(extent, &lost_start, &lost_end)) {
            make_hole(lost_start, lost_end);
            move_back(extent, false);
        }
        extent = next;
    }
}

/* Returns the CQs that may hold payloads for the range, as in shared_region.deferred_into. */
static uint32_t stop_deferring(uint64_t start, uint64_t end)
{
    if (!next_in(DEFERRABLE, NULL, start, end))
        return 0;
    for (struct region *region = NULL; (region = next_in(DEFERRABLE, NULL, start, end));) {
        change_tree(interval_remove, region);
        change_flags(region, 0, REGION_DEFERRABLE);
        change_tree(interval_insert, region);
    }
    drain_range(start, end);
    uint32_t cqs = 0;
    for_each_region(region, start, end)
    {
        uint32_t into = atomic_load(&region->shared->deferred_into);
        if (into && into != cqs)
            cqs = cqs ? MANY_CQS : into;
    }
    return cqs;
}

static struct extent *choose_extent(uint64_t start, uint64_t end)
{
    uint64_t inner_start = align_up(start, page_size());
    uint64_t inner_end = align_down(end, page_size());
    if (inner_start < inner_end && !next_region(NULL, inner_start, inner_end) &&
        !extent_next(NULL, inner_start, inner_end))
        return extent_move_in(start, end);
    struct extent *best = NULL;
    uint64_t best_share = 0;
    for (struct extent *extent = NULL; (extent = extent_next(extent, start, end));) {
        uint64_t share = min_u64(extent->range.end, end) - max_u64(extent->range.start, start);
        if (share > best_share) {
            best = extent;
            best_share = share;
        }
    }
    return best;
}

static void describe(struct region *region, const struct region_facts *wanted,
                     const struct extent *extent)
{
    /* Field by field, since a holder of a stale key may be reading the key. */
    struct region_facts *facts = &region->facts;
    facts->pd = wanted->pd;
    facts->flags = wanted->flags;
    facts->only_qpn = wanted->only_qpn;
    facts->iova = wanted->iova;
    facts->length = wanted->length;
    facts->address = wanted->address;
    facts->extent_index = extent ? extent->index : 0;
    facts->extent_address = extent ? extent->range.start : 0;
    facts->extent_length = extent ? extent->range.end - extent->range.start : 0;
    facts->extent_offset = extent ? extent->offset : 0;
    region->withdrawn = false;
}

void region_pages_attach(struct region *region, const struct region_facts *wanted)
{
    uint64_t start = wanted->address;
    uint64_t end = start + (wanted->flags & REGION_NULL ? MAX_MESSAGE_SIZE : wanted->length);
    bool visited = wanted->flags & (REMOTE_ACCESS | IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND) &&
                   !(wanted->flags & (IBV_ACCESS_ON_DEMAND | REGION_NULL));
    bool exposed = wanted->flags & (REMOTE_ACCESS | REGION_SPECIAL) || wanted->iova != start;
    lock();
    region->range.start = start;
    region->range.end = end;
    if (!(wanted->flags & REGION_WINDOW))
        notice_losses(start, end);
    uint32_t unsettled = exposed ? stop_deferring(start, end) : 0;
    bool may_move = visited && options_get()->memory == WAY_MAPPED;
    describe(region, wanted, may_move ? choose_extent(start, end) : NULL);
    if (!exposed && !next_in(PLAIN, NULL, start, end))
        region->facts.flags |= REGION_DEFERRABLE;
    change_tree(interval_insert, region);
    atomic_fetch_add(&pages.count, 1);
    __atomic_store_n(&region->facts.key, region->last_key, __ATOMIC_RELEASE);
    publish(region);
    unlock();
    cq_table_settle(unsettled);
}

struct key_drain {
    struct drain drain;
    uint32_t key;
};

static bool visits_key(struct drain *drain, uint64_t guard_value)
{
    return guard_key(guard_value) == container_of(drain, struct key_drain, drain)->key;
}

bool region_pages_withdraw(struct region *region)
{
    lock();
    region->withdrawn = true;
    publish(region);
    unlock();
    struct key_drain key = {
        {.concerns = visits_key, .patience = GUARD_PATIENCE, .may_wait_long = true},
        region->last_key,
    };
    guards_drain(&key.drain);
    return key.drain.found_evicted;
}

void region_pages_detach(struct region *region, bool found_evicted)
{
    uint64_t start = region->range.start;
    uint64_t end = region->range.end;
    lock();
    change_tree(interval_remove, region);
    atomic_fetch_sub(&pages.count, 1);
    for (struct extent *extent = extent_next(NULL, start, end); extent;) {
        struct extent *next = extent_next(extent, start, end);
        if (found_evicted || !next_region(NULL, extent->range.start, extent->range.end))
            move_back(extent, found_evicted);
        extent = next;
    }
    unlock();
}

void region_pages_abandon(uint32_t key)
{
    lock();
    const struct region *region = region_find(key);
    if (region)
        move_back_range(region->range.start, region->range.end, true);
    unlock();
}

bool region_pages_exist(void)
{
    return load_relaxed(&pages.count);
}

/* Moved pages may reach beyond the region that keeps them there. */
static bool may_concern_regions(uint64_t start, uint64_t end)
{
    if (holds_lock)
        return false;
    spin_lock(&pages.tree_lock);
    bool found = interval_next(pages.trees[PLAIN], NULL, start, end) ||
                 interval_next(pages.trees[DEFERRABLE], NULL, start, end);
    spin_unlock(&pages.tree_lock);
    return found || extents_overlap(start, end);
}

void region_pages_will_change(uint64_t start, uint64_t end, enum page_change change)
{
    if (!may_concern_regions(start, end))
        return;
    uint32_t unsettled = 0;
    lock();
    if (change == PAGES_UNMAPPED) {
        make_hole(start, end);
        drain_range(start, end);
    } else {
        unsettled = stop_deferring(start, end);
    }
    if (change != PAGES_PROTECTED)
        move_back_range(start, end, false);
    unlock();
    if (change == PAGES_UNMAPPED)
        access_barrier();
    cq_table_settle(unsettled);
}

void region_pages_prepare_fork(void)
{
    lock();
    if (!extent_next(NULL, 0, UINT64_MAX))
        return;
    if (thread_count() != 2 || !snapshot_take())
        move_back_range(0, UINT64_MAX, false);
}

void region_pages_resume_after_fork(void)
{
    snapshot_discard();
    unlock();
}

void region_pages_forget_after_fork(void)
{
    snapshot_install();
    holds_lock = false;
    memset(&pages, 0, sizeof(pages));
    pthread_mutex_init(&pages.lock, NULL);
}
