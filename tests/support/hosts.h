/* Two hosts, which are network namespaces joined by a veth pair. NEAR has 192.0.2.1 and
 * 2001:db8::1, and FAR the addresses after those. */
#pragma once

#include <stdbool.h>

#define INTERFACE "eth0"
#define INTERFACE_MTU 4200

enum host {
    NEAR,
    FAR
};

/* NULL, or why this system does not allow it. The caller has one thread, and is left on NEAR. */
const char *hosts_create(void);

/* Moves the calling thread. A socket stays where it was made. */
void hosts_enter(enum host host);

/* Whether the shell script succeeded. */
bool run_on(enum host host, const char *script);
