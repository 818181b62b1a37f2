#include "memory/solitude.h"

#include "base/clock.h"
#include "base/service.h"
#include "base/spinlock.h"
#include "memory/mappings.h"

#include <pthread.h>

/* A callback may be waiting for a lock that our caller holds, so the wait has an end. */
#define PAUSE_PATIENCE (50 * MILLISECOND)

bool solitude_begin(struct solitude *solitude)
{
    if (service_is_current_thread() || thread_count() != 2)
        return false;
    uint64_t deadline = clock_now() + PAUSE_PATIENCE;
    for (unsigned round = 0; !service_try_pause(); back_off(&round))
        if (clock_now() > deadline)
            return false;
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &solitude->signals);
    return true;
}

void solitude_end(struct solitude *solitude)
{
    service_resume();
    pthread_sigmask(SIG_SETMASK, &solitude->signals, NULL);
}
