#pragma once

#include <stdint.h>
#include <sys/types.h>

/* Opens the state file of a member that cannot hand it over, through /proc. -1 if the process is
 * hidden from us, as in another PID namespace or when it is not dumpable. */
int peek_state(pid_t process, uint64_t token);
