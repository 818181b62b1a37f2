/* Carries MADs between connection managers. Both ends of every route are on this host, so a MAD
 * comes back to the engine that sent it; this is where a route to QP 1 of another host parts. */
#pragma once

#include "cm/engine.h"

/* `sender` is a member's token, which becomes the `peer` of the receiver's route. */
void cm_post_send(uint64_t sender, const struct cm_route *route, const struct cm_mad *mad);

/* Hands the engine every waiting MAD, and those that it sends in answer. */
void cm_post_deliver(struct cm_engine *engine);
