#include "measure/stats/ticks.h"

#include <math.h>
#include <pthread.h>

#define CALIBRATION_TIME (5 * MILLISECOND)

enum {
    TRIES = 16,
    READINGS_PER_TRY = 256,
};

static struct calibration {
    double per_nanosecond;
    double timer_cost;
} calibration;

struct instant {
    uint64_t ticks, nanoseconds;
};

/* The narrowest of several tries was not interrupted. */
static struct instant read_both_clocks(void)
{
    struct instant best = {0};
    uint64_t narrowest = UINT64_MAX;
    for (unsigned i = 0; i < TRIES; i++) {
        uint64_t before = ticks_now();
        uint64_t now = clock_now();
        uint64_t width = ticks_now() - before;
        if (width < narrowest) {
            narrowest = width;
            best = (struct instant){before + width / 2, now};
        }
    }
    return best;
}

static double measure_timer_cost(void)
{
    double least = INFINITY;
    for (unsigned i = 0; i < TRIES; i++) {
        uint64_t start = ticks_now();
        volatile uint64_t end = start;
        for (unsigned reading = 0; reading < READINGS_PER_TRY; reading++)
            end = ticks_now();
        least = fmin(least, (double)(end - start) / READINGS_PER_TRY);
    }
    return least;
}

static void calibrate(void)
{
    struct instant start = read_both_clocks();
    calibration.timer_cost = measure_timer_cost();
    while (clock_now() - start.nanoseconds < CALIBRATION_TIME)
        clock_sleep(CALIBRATION_TIME);
    struct instant end = read_both_clocks();
    calibration.per_nanosecond =
        (double)(end.ticks - start.ticks) / (double)(end.nanoseconds - start.nanoseconds);
}

static const struct calibration *calibrated(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, calibrate);
    return &calibration;
}

double ticks_per_nanosecond(void)
{
    return calibrated()->per_nanosecond;
}

double ticks_timer_cost(void)
{
    return calibrated()->timer_cost;
}

double ticks_to_nanoseconds(double ticks)
{
    return ticks / ticks_per_nanosecond();
}

uint64_t ticks_after(uint64_t nanoseconds)
{
    double ticks = (double)nanoseconds * ticks_per_nanosecond();
    return ticks < 0x1p62 ? ticks_now() + (uint64_t)ticks : NEVER;
}
