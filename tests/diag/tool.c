#include "diag/tool.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#undef inject
#undef expect_stat

#define FORMAT(text, format)                              \
    do {                                                  \
        va_list arguments;                                \
        va_start(arguments, format);                      \
        vsnprintf(text, sizeof(text), format, arguments); \
        va_end(arguments);                                \
    } while (0)

static void run(const char *command)
{
    if (system(command) != 0) // NOLINT(cert-env33-c): the test wrote it.
        fail_test("failed: %s", command);
}

static pid_t pid_of(const struct peer *owner)
{
    return owner ? peer_pid(owner) : getpid();
}

void inject(struct peer *owner, const char *format, ...)
{
    char spec[256];
    char command[2048];
    FORMAT(spec, format);
    snprintf(command, sizeof(command), "LD_PRELOAD= '%s' fault %s %d", NONIC_TOOL, spec,
             pid_of(owner));
    run(command);
}

void expect_stat(struct peer *owner, const char *format, ...)
{
    char condition[1024];
    char command[4096];
    FORMAT(condition, format);
    snprintf(command, sizeof(command),
             "unset LD_PRELOAD; '%s' stat --json --interval 10ms %d | jq -n "
             "'input.processes[0] | if %s then empty else halt_error end'",
             NONIC_TOOL, pid_of(owner), condition);
    run(command);
}

bool is_on_wire(void)
{
    const char *path = getenv("NONIC_PATH");
    return path && strcmp(path, "wire") == 0;
}
