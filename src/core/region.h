/* Memory regions: the table of keys, and the check that every access passes. */
#pragma once

#include "base/interval_tree.h"
#include "base/table.h"
#include "shm/home.h"

#define REMOTE_ACCESS (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)

struct region {
    /* Any thread reads these. The key is stored last, with release; after that only the key, the
     * flags and the hole change, by atomic stores under the lock of core/region_pages.c. */
    struct region_facts facts;

    /* The rest belongs to that lock. */
    struct interval range;
    struct shared_region *shared;
    uint32_t index;
    uint32_t last_key;
    bool withdrawn; /* Peers no longer see it. */
};

extern struct table region_table;

bool regions_open(void);
void regions_close(void);
void regions_forget_after_fork(void);

/* Takes `pd`, `flags`, `iova`, `length` and `address` from `wanted`. NULL, with errno, on failure.
 */
struct region *region_register(const struct region_facts *wanted);

/* When this returns, nobody touches the memory through this region. */
void region_deregister(struct region *region);

static ALWAYS_INLINE struct region *region_find(uint32_t key)
{
    struct region *region = table_entry(&region_table, segment_region_index(&home, key));
    if (unlikely(!region || !key || __atomic_load_n(&region->facts.key, __ATOMIC_ACQUIRE) != key))
        return NULL;
    return region;
}

static ALWAYS_INLINE uint64_t region_address(const struct region_facts *facts, uint64_t iova)
{
    return facts->address + (iova - facts->iova);
}

static ALWAYS_INLINE bool range_holds(uint64_t start, uint64_t size, uint64_t address,
                                      uint64_t length)
{
    return address - start <= size && length <= size - (address - start);
}

/* `access` is the IBV_ACCESS_* flags that are needed: none to read locally. */
static ALWAYS_INLINE bool region_allows(const struct region_facts *facts, uint32_t pd,
                                        uint32_t access, uint64_t iova, uint64_t length)
{
    uint32_t flags = __atomic_load_n(&facts->flags, __ATOMIC_ACQUIRE);
    if (unlikely(facts->pd != pd || (flags & access) != access ||
                 !range_holds(facts->iova, facts->length, iova, length)))
        return false;
    if (likely(!(flags & REGION_HOLED)))
        return true;
    uint64_t address = region_address(facts, iova);
    return address + length <= __atomic_load_n(&facts->hole_start, __ATOMIC_RELAXED) ||
           address >= __atomic_load_n(&facts->hole_end, __ATOMIC_RELAXED);
}

/* This process's memory behind a key, or NULL if the key does not allow the access. */
static ALWAYS_INLINE void *region_map(uint32_t key, uint32_t pd, uint32_t access, uint64_t iova,
                                      uint64_t length)
{
    const struct region *region = region_find(key);
    if (unlikely(!region || !region_allows(&region->facts, pd, access, iova, length)))
        return NULL;
    return pointer_from(region_address(&region->facts, iova));
}
