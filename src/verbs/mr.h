/* Memory regions as the program sees them. */
#pragma once

#include "core/region.h"
#include "verbs/objects.h"

struct mr {
    struct ibv_mr ibv;
    struct object object;
    struct region *region;
    struct object *memory; /* The device memory that it covers, or NULL. */
    struct mr *original;   /* Set if this is only an imported handle, */
    struct import *import; /* or this, if the region is another process's. */
};

static inline struct mr *mr_of(struct ibv_mr *ibv)
{
    return container_of(ibv, struct mr, ibv);
}

/* As ibv_reg_mr_iova2. */
struct mr *verbs_reg_mr(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
                        unsigned access);
