/* What a process holds, as /proc shows it. */
#pragma once

#include <stddef.h>
#include <sys/types.h>

struct footprint {
    size_t descriptors, mappings;
    size_t private_bytes; /* Resident and anonymous. */
    size_t shared_bytes;  /* In the memfds that it has open, whoever made them. */
};

struct footprint footprint_of(pid_t pid);
