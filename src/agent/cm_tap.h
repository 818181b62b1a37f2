/* Where MADs pass the capture and the faults of the member that they belong to. */
#pragma once

#include "agent/cm_post.h"
#include "agent/member.h"

/* True if a fault has taken the MAD over, to lose it or to hand it to cm_post_carry later. */
bool cm_tap_takes(const struct posting *posting);

/* For a MAD that is about to be delivered. `receiver` may be NULL. False if it is lost. */
bool cm_tap_admits(const struct posting *posting, const struct member *receiver);

/* Whether the member's MADs may be lost even within this host. */
bool cm_tap_is_lossy(const struct member *member);

/* The member may have died in the middle of a write to its capture. */
void cm_tap_dismiss(const struct member *member);
