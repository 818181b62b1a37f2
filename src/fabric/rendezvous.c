#include "fabric/rendezvous.h"

#include "base/log.h"
#include "fabric/held.h"
#include "fabric/spawn.h"

#include <errno.h>
#include <stddef.h>

/* Looks under every name but `except`. ENOENT if no agent of ours listens. */
static int find_agent(const struct fabric *fabric, unsigned except, int *socket)
{
    for (unsigned number = 0; number < AGENT_NAME_COUNT; number++) {
        if (number == except)
            continue;
        *socket = name_connect(fabric, NAME_AGENT, number, NULL);
        if (*socket >= 0)
            return 0;
        if (errno != ECONNREFUSED && errno != EACCES && errno != EAGAIN)
            return errno;
    }
    return ENOENT;
}

/* Of two members that listen under different names, at least one sees the other here and gives
 * way. So a fabric never has two agents, whatever names other users take and free. */
static int start_if_alone(const struct fabric *fabric, unsigned number, int listener, int *socket)
{
    int error = find_agent(fabric, number, socket);
    if (error != ENOENT)
        return error;
    *socket = name_connect(fabric, NAME_AGENT, number, NULL);
    if (*socket < 0)
        return errno == EAGAIN ? ECONNRESET : errno;
    error = spawn_agent(fabric, listener);
    if (error)
        close_quietly(*socket);
    return error;
}

int rendezvous(const struct fabric *fabric, int *socket)
{
    int error = find_agent(fabric, AGENT_NAME_COUNT, socket);
    if (error != ENOENT)
        return error;
    for (unsigned number = 0; number < AGENT_NAME_COUNT; number++) {
        int listener = name_listen(fabric, NAME_AGENT, number);
        if (listener >= 0) {
            error = start_if_alone(fabric, number, listener, socket);
            close_quietly(listener);
            return error;
        }
        if (errno != EADDRINUSE)
            return errno;
        *socket = name_connect(fabric, NAME_AGENT, number, NULL);
        if (*socket >= 0)
            return 0;
    }
    log_message("another user holds every socket name of fabric \"%s\"; choose another with "
                "--fabric",
                fabric->name);
    return EADDRINUSE;
}
