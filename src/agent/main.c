/* nonic-agent: what the kernel would do for the programs of one fabric. The library starts it
 * with a listening socket. All its work is done in callbacks on the service thread. */
#include "agent/cm_service.h"
#include "agent/door.h"
#include "agent/member.h"
#include "base/log.h"
#include "base/service.h"
#include "fabric/protocol.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool was_started_by_library(int argc)
{
    int is_listening = 0;
    socklen_t size = sizeof(is_listening);
    getsockopt(AGENT_LISTENER_FD, SOL_SOCKET, SO_ACCEPTCONN, &is_listening, &size);
    return argc == 2 && is_listening;
}

static void reset_descriptors(void)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    if (syscall(SYS_close_range, AGENT_LISTENER_FD + 1, ~0U, 0) != 0)
        for (rlim_t fd = AGENT_LISTENER_FD + 1; fd < limit.rlim_cur; fd++)
            close((int)fd);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);

    /* Each takes the lowest free number. Without /dev/null any harmless file does. */
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        close(fd);
        if (open("/dev/null", O_RDWR) < 0)
            open("/", O_PATH);
    }
}

static void reset_signals(void)
{
    for (int number = 1; number < NSIG; number++)
        (void)signal(number, SIG_DFL);
    (void)signal(SIGXFSZ, SIG_IGN); /* A state file may outgrow an inherited limit. */
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

/* The program that started us may be pinned to a core on which it spins. */
static void reset_affinity(void)
{
    cpu_set_t all;
    memset(&all, 0xff, sizeof(all));
    sched_setaffinity(0, sizeof(all), &all);
}

static void start(void *fabric)
{
    cm_service_start();
    members_start(fabric);
    door_open(AGENT_LISTENER_FD);
}

int main(int argc, char **argv)
{
    if (!was_started_by_library(argc)) {
        log_message("nonic-agent is started on demand by programs under `nonic run`");
        return EXIT_FAILURE;
    }
    reset_descriptors();
    reset_signals();
    reset_affinity();
    struct fabric fabric;
    if (chdir("/") != 0 || fabric_init(&fabric, argv[1]) != 0 || service_acquire() != 0)
        return EXIT_FAILURE;
    service_call(start, &fabric);
    door_await_closing();
    service_release();
    return EXIT_SUCCESS;
}
