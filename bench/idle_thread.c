/* Preloaded, this gives a stock program a second thread before it registers any memory. */
#include <err.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static void *idle(void *unused)
{
    for (;;)
        pause();
    return unused;
}

static __attribute__((constructor)) void start_thread(void)
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, idle, NULL) != 0)
        errx(EXIT_FAILURE, "cannot start a thread");
}
