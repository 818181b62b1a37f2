/* The fabric's connection manager: the engine and the port spaces, at the members' command. */
#pragma once

#include "agent/requests.h"

void cm_service_start(void);

/* After MADs have come from another host. */
void cm_service_run(void);

/* How many MADs were malformed, or for nobody. */
uint64_t cm_service_drops(void);

/* The member that a MAD is for, or NULL. */
const struct member *cm_service_addressee(const struct cm_mad *mad);

/* Returns 0 or an errno value. */
int cm_service_serve(struct member *member, struct request *request);

/* Takes over the ids that a member had under our predecessor. */
void cm_service_restore(struct member *member);

/* Ends the ids of a member that is gone, which tells their peers. */
void cm_service_dismiss(struct member *member);
