#include "memory/pins.h"

#include "memory/mappings.h"

/* Every extent is a shared mapping, so a search before each move would take quadratic time. One
 * this long is repeated only when the size of the other shared and read-only mappings changes. */
#define LONG_SEARCH 256U

static uint64_t ringless_size;

static bool has_ring(uint64_t size)
{
    struct mapping_reader reader;
    if (size == ringless_size)
        return false;
    if (!mappings_open(&reader))
        return true;
    reader.only_shared = true;
    struct mapping mapping = {0};
    unsigned count = 0;
    while (mapping.kind != MAPPING_IO_RING && mappings_next(&reader, mapping.end, &mapping))
        count++;
    mappings_close(&reader);
    ringless_size = mapping.kind != MAPPING_IO_RING && count >= LONG_SEARCH ? size : 0;
    return mapping.kind == MAPPING_IO_RING;
}

/* The kernel does not count the pins of requests in flight, nor those of a privileged ring. */
bool memory_may_be_pinned(uint64_t moved_bytes)
{
    struct memory_totals totals;
    return !memory_read_totals(&totals) || totals.pinned ||
           has_ring(totals.mapped - totals.private_data - moved_bytes);
}
