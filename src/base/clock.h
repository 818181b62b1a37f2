/* Monotonic time, in nanoseconds. */
#pragma once

#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define MICROSECOND UINT64_C(1000)
#define MILLISECOND UINT64_C(1000000)
#define SECOND UINT64_C(1000000000)
#define NEVER UINT64_MAX

static inline uint64_t clock_read(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

static inline uint64_t clock_now(void)
{
    return clock_read(CLOCK_MONOTONIC);
}

/* The processor time that this thread has used. */
static inline uint64_t clock_work(void)
{
    return clock_read(CLOCK_THREAD_CPUTIME_ID);
}

static inline struct timespec clock_timespec(uint64_t time)
{
    return (struct timespec){.tv_sec = (time_t)(time / SECOND), .tv_nsec = (long)(time % SECOND)};
}

/* Not a cancellation point, so it is safe under a lock. A signal may cut it short. */
static inline void clock_sleep(uint64_t duration)
{
    struct timespec span = clock_timespec(duration);
    syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &span, NULL);
}
