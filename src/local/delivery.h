/* Putting a message into one of the target's receives. */
#pragma once

#include "local/attempt.h"

/* `facts` holds what the transport adds to the arrival. */
enum verdict delivery_run(struct attempt *attempt, struct arrival_facts facts);

/* No receive is posted at `position`. */
enum verdict delivery_not_ready(struct attempt *attempt, uint32_t position);
