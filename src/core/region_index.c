#include "core/region_index.h"

#include "base/spinlock.h"

#include <string.h>

/* Regions that allow deferred payloads lie in a tree of their own, so that a new region finds what
 * it needs without looking at every region that it overlaps. */
static struct {
    struct spinlock lock; /* Held while a tree changes. */
    struct interval *trees[2];
    _Atomic size_t count;
} regions;

static bool is_deferrable(const struct region *region)
{
    return region->facts.flags & REGION_DEFERRABLE;
}

void region_index_expect(void)
{
    atomic_fetch_add(&regions.count, 1);
}

void region_index_add(struct region *region)
{
    spin_lock(&regions.lock);
    interval_insert(&regions.trees[is_deferrable(region)], &region->range);
    spin_unlock(&regions.lock);
}

void region_index_remove(struct region *region)
{
    spin_lock(&regions.lock);
    interval_remove(&regions.trees[is_deferrable(region)], &region->range);
    spin_unlock(&regions.lock);
    atomic_fetch_sub(&regions.count, 1);
}

static struct region *next_in(bool deferrable, const struct region *previous, uint64_t start,
                              uint64_t end)
{
    struct interval *found =
        interval_next(regions.trees[deferrable], previous ? &previous->range : NULL, start, end);
    return found ? container_of(found, struct region, range) : NULL;
}

struct region *region_first(bool deferrable, uint64_t start, uint64_t end)
{
    return next_in(deferrable, NULL, start, end);
}

struct region *region_next(const struct region *previous, uint64_t start, uint64_t end)
{
    if (previous && is_deferrable(previous))
        return next_in(true, previous, start, end);
    struct region *found = next_in(false, previous, start, end);
    return found ? found : region_first(true, start, end);
}

void region_publish(const struct region *region)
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

void region_change_flags(struct region *region, uint32_t set, uint32_t clear)
{
    uint32_t flags = (region->facts.flags | set) & ~clear;
    bool changes_tree = (flags ^ region->facts.flags) & REGION_DEFERRABLE;
    if (changes_tree) {
        spin_lock(&regions.lock);
        interval_remove(&regions.trees[is_deferrable(region)], &region->range);
    }
    __atomic_store_n(&region->facts.flags, flags, __ATOMIC_RELEASE);
    if (changes_tree) {
        interval_insert(&regions.trees[is_deferrable(region)], &region->range);
        spin_unlock(&regions.lock);
    }
    region_publish(region);
}

void region_index_forget_after_fork(void)
{
    memset(&regions, 0, sizeof(regions));
}

bool regions_exist(void)
{
    return load_relaxed(&regions.count);
}

bool regions_overlap(uint64_t start, uint64_t end)
{
    spin_lock(&regions.lock);
    bool found = interval_next(regions.trees[0], NULL, start, end) ||
                 interval_next(regions.trees[1], NULL, start, end);
    spin_unlock(&regions.lock);
    return found;
}
