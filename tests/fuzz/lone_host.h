/* A host with no network, no threads and a clock that is moved by hand. It stands in for the
 * service thread, the address table, the fabric's names and the UDP sockets. */
#pragma once

#include <netinet/in.h>
#include <stdint.h>

#define OWN_ADDRESS ((struct in6_addr){.s6_addr = {[10] = 0xff, 0xff, 192, 0, 2, 1}})
#define OTHER_HOST ((struct in6_addr){.s6_addr = {[10] = 0xff, 0xff, 192, 0, 2, 2}})

/* Runs callbacks until no watched descriptor is readable. */
void host_settle(void);

/* Runs the timers that fall due within `duration`. */
void host_wait(uint64_t duration);

/* Makes the numbers that the product takes for random start over. */
void host_reseed(void);
