/* An id's addresses, options and path. Calls return 0 or an errno value. */
#pragma once

#include "ucma/id.h"

bool address_is_ip(const struct sockaddr_in6 *address);
struct in6_addr address_gid(const struct sockaddr_in6 *address);

/* Addresses are a sockaddr_in or a sockaddr_in6. A source with no family stands for any. */
int address_bind(struct ucma_id *id, const struct sockaddr_in6 *address);
int address_listen(struct ucma_id *id, uint32_t backlog);
int address_resolve(struct ucma_id *id, const struct sockaddr_in6 *source,
                    const struct sockaddr_in6 *destination);
int address_resolve_route(struct ucma_id *id);
int address_set_option(struct ucma_id *id, const struct rdma_ucm_set_option *option);

void address_describe(const struct ucma_id *id, struct rdma_ucm_query_route_resp *route);

/* The address vector that leads to the peer. */
struct ib_uverbs_ah_attr address_vector(const struct ucma_id *id);

/* Whether the id has an address of its own, and so a device. */
bool address_has_device(const struct ucma_id *id);
