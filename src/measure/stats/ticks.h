/* The processor's cycle counter, or the monotonic clock where there is none. */
#pragma once

#include "base/clock.h"

static inline uint64_t ticks_now(void)
{
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
    uint64_t ticks;
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
#else
    return clock_now();
#endif
}

/* A thread that moves between processors may see the counter step back a little. */
static inline uint64_t ticks_between(uint64_t start, uint64_t end)
{
    return end > start ? end - start : 0;
}

/* The first call of any of these takes a few milliseconds, to calibrate. */
double ticks_per_nanosecond(void);
/* What one reading of the counter adds to an interval. */
double ticks_timer_cost(void);
double ticks_to_nanoseconds(double ticks);
/* The counter's value after this long, or NEVER. */
uint64_t ticks_after(uint64_t nanoseconds);
