#pragma once

#include "tool/snapshot.h"

/* Adds the regions that the process shows its peers in its segment. */
void snapshot_regions(struct process_view *process, int segment);
