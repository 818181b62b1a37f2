/* The agent is the child of a go-between that exits at once. The go-between has no exit signal,
 * which hides it from SIGCHLD and wait(). Both borrow our memory, so no fork handler runs and no
 * page table is copied. The agent cleans up what else it inherits. */
#include "fabric/spawn.h"

#include "base/compiler.h"
#include "base/log.h"
#include "fabric/protocol.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define AGENT_FILE "nonic-agent"
#define UNINSTRUMENTED __attribute__((no_sanitize("address", "thread", "undefined")))

enum {
    STACK_SIZE = 32 * 1024,
    SANITIZER_VARIABLES_MAX = 8,
};

/* clone(2) under the name that sanitizers do not take for a fork. */
extern int plain_clone(int (*function)(void *), void *stack, int flags, void *argument,
                       ...) __asm__("__clone");

struct launch {
    _Alignas(16) char stacks[2][STACK_SIZE];
    char path[PATH_MAX];
    const char *arguments[3];
    const char *environment[SANITIZER_VARIABLES_MAX + 1];
    int listener;
    volatile int error; /* Written by the children while we are suspended. */
};

static int locate(char *path)
{
    static const char anchor;
    Dl_info info;
    struct link_map *object = NULL;
    if (dladdr1(&anchor, &info, (void **)&object, RTLD_DL_LINKMAP) && object->l_name[0]) {
        if (!realpath(object->l_name, path))
            (void)snprintf(path, PATH_MAX, "%s", object->l_name);
    } else if (readlink("/proc/self/exe", path, PATH_MAX - 1) < 0) {
        return errno;
    }
    char *slash = strrchr(path, '/');
    size_t folder = slash ? (size_t)(slash + 1 - path) : 0;
    if (folder + sizeof(AGENT_FILE) > PATH_MAX)
        return ENAMETOOLONG;
    memcpy(path + folder, AGENT_FILE, sizeof(AGENT_FILE));
    return 0;
}

/* An instrumented agent needs to know where its reports go. It gets no other variable. */
static void copy_sanitizer_settings(struct launch *launch)
{
    size_t count = 0;
    for (char **entry = environ; entry && *entry && count < SANITIZER_VARIABLES_MAX; entry++) {
        const char *suffix = strstr(*entry, "SAN_OPTIONS=");
        if (suffix && suffix < strchr(*entry, '='))
            launch->environment[count++] = *entry;
    }
}

static UNINSTRUMENTED int become_agent(void *argument)
{
    struct launch *launch = argument;
    syscall(SYS_setsid);
    long result = launch->listener == AGENT_LISTENER_FD
                      ? syscall(SYS_fcntl, AGENT_LISTENER_FD, F_SETFD, 0)
                      : syscall(SYS_dup3, launch->listener, AGENT_LISTENER_FD, 0);
    if (result >= 0)
        syscall(SYS_execve, launch->path, launch->arguments, launch->environment);
    launch->error = errno;
    return 1;
}

static UNINSTRUMENTED int go_between(void *argument)
{
    struct launch *launch = argument;
    if (plain_clone(become_agent, launch->stacks[1] + STACK_SIZE, CLONE_VM | CLONE_VFORK | SIGCHLD,
                    launch) < 0)
        launch->error = errno;
    return 0;
}

static int run(struct launch *launch)
{
    /* The program's signal handlers must not run in the children. */
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    pid_t child =
        plain_clone(go_between, launch->stacks[0] + STACK_SIZE, CLONE_VM | CLONE_VFORK, launch);
    if (child < 0)
        launch->error = errno;
    else
        waitpid(child, NULL, __WCLONE);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return launch->error;
}

int spawn_agent(const struct fabric *fabric, int listener)
{
    struct launch *launch = calloc(1, sizeof(*launch));
    if (!launch)
        return ENOMEM;
    launch->listener = listener;
    launch->arguments[0] = AGENT_FILE;
    launch->arguments[1] = fabric->name;
    copy_sanitizer_settings(launch);
    int error = locate(launch->path);
    if (!error)
        error = run(launch);
    if (error)
        log_message("cannot start %s: %s", launch->path[0] ? launch->path : AGENT_FILE,
                    strerror(error));
    free(launch);
    return error;
}
