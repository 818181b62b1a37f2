#pragma once

#include "fabric/names.h"

/* Starts nonic-agent on `listener`, as no child of ours. Returns 0, or an errno value after a
 * message. */
int spawn_agent(const struct fabric *fabric, int listener);

/* The same for the program `arguments[0]` of our folder, which gets the device and our settings. */
int spawn_with_device(const char *const *arguments, bool with_net, int listener);
