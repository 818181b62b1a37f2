#pragma once

#include "fabric/names.h"

/* Starts nonic-agent under its name `number`, as no child of ours, and gives a non-blocking socket
 * that is connected to it. Returns 0; EADDRINUSE if the name is taken; or another errno value after
 * a message. */
int spawn_agent(const struct fabric *fabric, unsigned number, int *link);

/* The same for the program `arguments[0]` of our folder, which gets the device and our settings. */
int spawn_with_device(const char *const *arguments, bool with_net, const struct abstract_name *name,
                      int *link);
