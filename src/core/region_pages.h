/* Regions and the pages under them: what peers are told, when pages move onto the segment and
 * back, and what happens when the program changes its address space. Thread-safe. No caller may
 * be inside a guard. */
#pragma once

#include "core/region.h"

/* Fills in the facts, under region->last_key, and shows them to peers. */
void region_pages_attach(struct region *region, const struct region_facts *wanted);

/* Hides the region from peers and waits for its visitors. True if one had to be evicted. */
bool region_pages_withdraw(struct region *region);
void region_pages_detach(struct region *region, bool found_evicted);

/* An evicted visitor may still copy through `key`: gives those pages back to the program. */
void region_pages_abandon(uint32_t key);

enum page_change {
    PAGES_UNMAPPED,  /* Or replaced, or moved elsewhere. */
    PAGES_ADVISED,   /* In a way that works on private pages only. */
    PAGES_PROTECTED, /* They may stop being writable. */
};

/* Call before the change. Cheap where nothing is registered, and free of malloc. */
void region_pages_will_change(uint64_t start, uint64_t end, enum page_change change);

void region_pages_prepare_fork(void);
void region_pages_resume_after_fork(void);
void region_pages_forget_after_fork(void);
