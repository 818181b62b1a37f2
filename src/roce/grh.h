/* The 40 bytes that precede a datagram in its receive buffer. */
#pragma once

#include "roce/route.h"
#include "rules/opcode.h"

/* An IPv6 header, or 20 zero bytes and an IPv4 header, for a UDP payload of `size` bytes. */
void grh_build(uint8_t grh[GRH_SIZE], const struct roce_route *route, uint32_t size);

/* Fills in the addresses, the traffic class and the hop limit. False if it is neither header. */
bool grh_parse(const uint8_t grh[GRH_SIZE], struct roce_route *route);
