/* The owner's side of the relay. Guarded by its QP's lock. */
#pragma once

#include "core/qp.h"
#include "local/relay_area.h"
#include "shm/peer.h"

struct relay_server {
    struct relay_area *area;
    uint32_t incarnation;
    uint32_t sequence;
    struct peer *requester;
    uint32_t requester_qpn, requester_index;
};

/* Serves the waiting batch, if there is one. The QP may be in the error state afterwards. */
void relay_serve(struct relay_server *relay, struct qp *qp);
void relay_server_close(struct relay_server *relay, const struct qp *qp);
