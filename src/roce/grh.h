/* The 40 bytes that precede a datagram in its receive buffer. */
#pragma once

#include "roce/route.h"
#include "rules/opcode.h"

/* An IPv6 header, or 20 zero bytes and an IPv4 header, for a UDP payload of `size` bytes. */
void grh_build(uint8_t grh[GRH_SIZE], const struct roce_route *route, uint32_t size);
