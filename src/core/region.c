#include "core/region.h"

#include "base/random.h"
#include "core/access.h"
#include "core/cq_table.h"
#include "core/region_pages.h"
#include "memory/mappings.h"

#include <errno.h>
#include <string.h>

struct table region_table;

static struct {
    pthread_mutex_t lock; /* For taking and giving back table entries. */
    uint64_t random;
} keys = {.lock = PTHREAD_MUTEX_INITIALIZER};

bool regions_open(void)
{
    keys.random = random_seed();
    return table_create(&region_table, sizeof(struct region), MAX_MR);
}

void regions_close(void)
{
    table_destroy(&region_table);
}

void regions_forget_after_fork(void)
{
    memset(&region_table, 0, sizeof(region_table));
    pthread_mutex_init(&keys.lock, NULL);
}

static uint32_t fresh_key(const struct region *region)
{
    for (;;) {
        uint32_t noise = (uint32_t)random_next(&keys.random) & ~((MAX_MR - 1) << 8);
        uint32_t key = (noise | region->index << 8) ^ home.key_mask;
        if (key && key != region->last_key)
            return key;
    }
}

static struct region *take_entry(void)
{
    struct region *region = NULL;
    uint32_t index = 0;
    pthread_mutex_lock(&keys.lock);
    if (table_take(&region_table, &index)) {
        region = table_entry(&region_table, index);
        region->index = index;
        region->last_key = fresh_key(region);
        region->shared = home_provide_region(index);
        if (!region->shared) {
            table_give_back(&region_table, index);
            region = NULL;
        }
    }
    pthread_mutex_unlock(&keys.lock);
    return region;
}

struct region *region_register(const struct region_facts *wanted)
{
    int protection = wanted->flags & IBV_ACCESS_LOCAL_WRITE ? PROT_READ | PROT_WRITE : PROT_READ;
    if (!memory_allows(wanted->address, wanted->address + wanted->length, protection)) {
        errno = EFAULT;
        return NULL;
    }
    struct region *region = take_entry();
    if (!region) {
        errno = ENOMEM;
        return NULL;
    }
    region_pages_attach(region, wanted);
    return region;
}

void region_deregister(struct region *region)
{
    bool found_evicted = region_pages_withdraw(region);
    cq_table_settle(atomic_exchange(&region->shared->deferred_into, 0));
    __atomic_store_n(&region->facts.key, 0, __ATOMIC_RELEASE);
    access_barrier();
    region_pages_detach(region, found_evicted);

    pthread_mutex_lock(&keys.lock);
    table_give_back(&region_table, region->index);
    pthread_mutex_unlock(&keys.lock);
}
