#pragma once

#include "fabric/names.h"

/* Starts nonic-agent on `listener`, as no child of ours. Returns 0, or an errno value after a
 * message. */
int spawn_agent(const struct fabric *fabric, int listener);
