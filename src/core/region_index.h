/* The valid regions by address, and what peers are told about them. For core/region_pages.c, whose
 * lock serialises all of this but the last two. */
#pragma once

#include "core/region.h"

/* Comes before each addition, so that the hooks listen while the region's pages move. */
void region_index_expect(void);
void region_index_add(struct region *region);
void region_index_remove(struct region *region);

/* The next region after `previous` (or the first, for NULL) that overlaps [start, end). */
struct region *region_next(const struct region *previous, uint64_t start, uint64_t end);

/* The first that overlaps, among those that do or do not allow deferred payloads. */
struct region *region_first(bool deferrable, uint64_t start, uint64_t end);

#define for_each_region(each, start, end) \
    for (struct region * (each) = NULL; ((each) = region_next(each, start, end));)

/* Copies the facts to where peers read them. */
void region_publish(const struct region *region);
void region_change_flags(struct region *region, uint32_t set, uint32_t clear);

void region_index_forget_after_fork(void);

bool regions_exist(void);
bool regions_overlap(uint64_t start, uint64_t end);
