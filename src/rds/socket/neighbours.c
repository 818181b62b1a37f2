#include "rds/socket/neighbours.h"

#include "base/pages.h"
#include "rds/shared/file.h"
#include "rds/socket/link.h"

#include <errno.h>
#include <stdlib.h>

/* Each costs the program a descriptor. A socket that would exceed this sends through the owner. */
#define NEIGHBOURS_PER_PROCESS 256

static _Atomic unsigned total;

void rds_neighbour_put(struct rds_neighbour *neighbour)
{
    if (!neighbour || atomic_fetch_sub(&neighbour->references, 1) != 1)
        return;
    held_close(&neighbour->far_end);
    if (neighbour->file)
        pages_unmap(neighbour->file, sizeof(*neighbour->file));
    free(neighbour);
    atomic_fetch_sub(&total, 1);
}

static bool is_closed(const struct rds_neighbour *neighbour)
{
    return load_relaxed(&neighbour->file->inbox.is_closed);
}

static void replace(struct rds_neighbour **slot, struct rds_neighbour *neighbour)
{
    struct rds_neighbour *old = *slot;
    *slot = neighbour;
    rds_neighbour_put(old);
}

void rds_neighbours_forget(struct rds_socket *socket)
{
    for (unsigned i = 0; i < RDS_NEIGHBOUR_SLOTS; i++)
        replace(&socket->neighbours[i], NULL);
}

static int meet(struct rds_socket *socket, uint16_t port, struct rds_neighbour **met)
{
    struct rds_exchange exchange = {.kind = RDS_REQUEST_NEIGHBOUR, .body.endpoint.port = port};
    int error =
        load_relaxed(&total) < NEIGHBOURS_PER_PROCESS ? rds_link_ask(socket, &exchange) : EMFILE;
    if (error)
        return error;
    struct rds_neighbour *neighbour = calloc(1, sizeof(*neighbour));
    if (neighbour) {
        atomic_fetch_add(&total, 1);
        store_relaxed(&neighbour->references, 1);
        neighbour->port = port;
        neighbour->file = rds_file_map(exchange.files.fds[0], sizeof(*neighbour->file));
    }
    if (neighbour && neighbour->file &&
        held_set(&neighbour->far_end, descriptors_take(&exchange.files, 1)) == 0) {
        pages_advise(neighbour->file, sizeof(*neighbour->file), MADV_DONTDUMP);
        *met = neighbour;
    } else {
        rds_neighbour_put(neighbour);
        error = ENOMEM;
    }
    descriptors_close(&exchange.files);
    return error;
}

int rds_neighbour_get(struct rds_socket *socket, uint16_t port, struct rds_neighbour **neighbour)
{
    struct rds_neighbour **slot = &socket->neighbours[port % RDS_NEIGHBOUR_SLOTS];
    pthread_mutex_lock(&socket->lock);
    *neighbour = *slot && (*slot)->port == port && !is_closed(*slot) ? *slot : NULL;
    if (*neighbour)
        atomic_fetch_add(&(*neighbour)->references, 1);
    for (unsigned i = 0; !*neighbour && i < RDS_NEIGHBOUR_SLOTS; i++)
        if (socket->neighbours[i] && is_closed(socket->neighbours[i]))
            replace(&socket->neighbours[i], NULL);
    pthread_mutex_unlock(&socket->lock);
    if (*neighbour)
        return 0;

    int error = meet(socket, port, neighbour);
    if (error)
        return error;
    atomic_fetch_add(&(*neighbour)->references, 1);
    pthread_mutex_lock(&socket->lock);
    replace(slot, *neighbour);
    pthread_mutex_unlock(&socket->lock);
    return 0;
}
