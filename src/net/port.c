#include "net/port.h"

#include "base/clock.h"
#include "base/interface.h"
#include "base/log.h"
#include "base/options.h"
#include "fabric/held.h"
#include "fabric/session.h"

#include <errno.h>
#include <net/if.h>

/* Another fabric keeps the port for a moment after its last program has ended. */
#define BUSY_TRIES 25U
#define BUSY_PAUSE (20 * MILLISECOND)

static void explain(const char *interface, unsigned number, int error)
{
    const char *holder = error == EBUSY ? "the nonic programs of another fabric or user"
                                        : "another program or the kernel (Soft-RoCE uses 4791)";
    if (error == EBUSY || error == EADDRINUSE)
        log_message("UDP port %u on %s is taken by %s; choose another with --port, on every host",
                    number, interface, holder);
    else if (error == ENOSPC)
        log_message("too many processes share UDP port %u on %s", number, interface);
    else
        log_message("cannot use UDP port %u on %s: %s", number, interface, strerror(error));
}

static int join(const char *interface, uint16_t number, int *socket)
{
    if (!interface_check(interface))
        return ENODEV;
    unsigned interface_index = if_nametoindex(interface);
    int error = session_open_port(interface_index, number, socket);
    for (unsigned tries = 1; error == EBUSY && tries < BUSY_TRIES; tries++) {
        clock_sleep(BUSY_PAUSE);
        error = session_open_port(interface_index, number, socket);
    }
    if (error)
        explain(interface, number, error);
    return error;
}

int port_join(void)
{
    const struct options *options = options_get();
    int socket;
    return options->net[0] ? join(options->net, options->port, &socket) : 0;
}

int port_open(struct port *port)
{
    memset(port, 0, sizeof *port);
    int socket = -1;
    int error = join(options_get()->net, options_get()->port, &socket);
    return error ? error : udp_describe(&port->shared, socket);
}

void port_close(struct port *port)
{
    while (port->lane_count)
        close_quietly(port->lanes[--port->lane_count].fd);
}

/* With no descriptor to spare, the shared socket will do. */
static COLD uint8_t choose_lane(struct port *port)
{
    if (port->lane_count < PORT_LANES &&
        udp_open(&port->lanes[port->lane_count], port->shared.interface_index, 0, UDP_ALONE) == 0)
        return (uint8_t)++port->lane_count;
    return port->lane_count ? (uint8_t)(1 + port->next_lane++ % port->lane_count) : UINT8_MAX;
}

struct udp_socket *port_lane(struct port *port, uint32_t destination_qpn)
{
    uint8_t *lane = &port->lane_of_block[destination_qpn >> QPN_BLOCK_BITS & (QPN_BLOCK_COUNT - 1)];
    if (unlikely(!*lane))
        *lane = choose_lane(port);
    return *lane == UINT8_MAX ? &port->shared : &port->lanes[*lane - 1];
}
