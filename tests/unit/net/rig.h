/* Two hosts, which are network namespaces joined by a veth pair, and packets between them. */
#pragma once

#include "net/udp.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define SKIPPED 77
#define INTERFACE "eth0"
#define INTERFACE_MTU 4200

enum host {
    NEAR,
    FAR
};

/* False, after saying why, if this system does not allow it. Leaves the caller on NEAR. */
bool hosts_create(void);

/* Moves the calling thread. A socket stays where it was made. */
void hosts_enter(enum host host);

/* Whether the shell script succeeded. */
bool run_on(enum host host, const char *script);

struct udp_socket open_on(enum host host, uint16_t port, enum udp_role role);

/* From a socket on FAR to the RoCEv2 port of NEAR. */
struct roce_route route_from(const struct udp_socket *udp, bool ipv6);

/* `count` SENDs whose PSNs count from zero, and whose bytes tell their place. The last one has half
 * the payload. Valid until the next call. */
const struct roce_output *make_packets(const struct roce_route *route, uint32_t qpn, unsigned count,
                                       uint32_t payload_length);

/* Checks that the intake's packets go on from PSN `*seen`, and counts them. */
void check_packets(const struct intake *intake, uint32_t qpn, unsigned *seen);

/* Waits for what make_packets made, and returns how many datagrams it came in. */
unsigned expect_packets(const struct udp_socket *udp, uint32_t qpn, unsigned count);

extern struct intake rig_intake;
