/* IPv4 addresses are kept as ::ffff:a.b.c.d, as they are in a GID. */
#pragma once

#include <netinet/in.h>

static inline struct in6_addr ipv4_mapped(in_addr_t address)
{
    return (struct in6_addr){.s6_addr32 = {0, 0, htonl(0xffff), address}};
}
