#pragma once

#include "fabric/names.h"

/* Connects to the fabric's agent, starting one if there is none. Returns 0 or an errno value,
 * which is ECONNRESET if it lost a race and should be tried again. */
int rendezvous(const struct fabric *fabric, int *socket);
