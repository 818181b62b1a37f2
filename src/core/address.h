/* Address handles, and where an address vector leads. */
#pragma once

#include "core/pd.h"
#include "roce/route.h"

struct address {
    struct roce_route route;
    bool is_local;
};

/* A stored request holds a copy of the part before `object`. */
struct ah {
    struct ibv_ah ibv;
    struct address address;
    struct object object;
};

static inline struct ah *ah_of(struct ibv_ah *ibv)
{
    return container_of(ibv, struct ah, ibv);
}

/* Returns 0 or an errno value. */
int address_from_vector(const struct ibv_ah_attr *vector, struct address *address);
