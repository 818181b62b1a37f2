#pragma once

#include <stdint.h>
#include <unistd.h>

/* Tells everyone who maps a member's descriptor number 0 that the member is dead. */
static inline void segment_mark_dead(int fd)
{
    const uint32_t zero = 0;
    (void)!pwrite(fd, &zero, sizeof(zero), 0);
}
