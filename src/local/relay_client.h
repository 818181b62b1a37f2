/* The requester's side of the relay. Guarded by its QP's lock. */
#pragma once

#include "local/attempt.h"
#include "local/relay_area.h"

struct relay_client {
    struct relay_area *area;
    struct peer *peer; /* Held for as long as the area is mapped. */
    struct shared_qp *qp;
    uint32_t incarnation;
    uint32_t sequence;
    uint32_t turn_of; /* Our QP's number, while it has its turn at a door. */
    uint32_t count;   /* Records in flight. */
    uint32_t offset;  /* How much of the oldest request earlier batches have done. */
};

/* Submits the oldest stored request, and those after it that fit. VERDICT_RELAY if it went. */
enum verdict relay_submit(struct relay_client *relay, struct attempt *attempt);

/* Finishes the requests of a batch that has been served. The verdict is about the request that is
 * then the oldest: VERDICT_DONE to go on with it, and VERDICT_RELAY if the batch is still out. */
enum verdict relay_collect(struct relay_client *relay, struct attempt *attempt);

void relay_client_close(struct relay_client *relay);
