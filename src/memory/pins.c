#include "memory/pins.h"

#include "memory/mappings.h"

#include <stdlib.h>
#include <string.h>

/* Every extent is a shared mapping, so a search before each move would take quadratic time. One
 * this long is repeated only when the size of the other shared and read-only mappings changes. */
#define LONG_SEARCH 256U

/* In bytes. */
struct totals {
    uint64_t mapped, private_data, pinned;
};

static uint64_t ringless_size;

static void read_total(const char *line, const char *label, uint64_t *bytes)
{
    if (strncmp(line, label, strlen(label)) == 0)
        *bytes = strtoull(line + strlen(label), NULL, 10) * 1024;
}

static bool read_totals(struct totals *totals)
{
    struct line_reader reader;
    if (!lines_open(&reader, "/proc/thread-self/status"))
        return false;
    *totals = (struct totals){0};
    for (char line[LINE_MAX_KEPT]; lines_next(&reader, line);) {
        read_total(line, "VmSize:", &totals->mapped);
        read_total(line, "VmPin:", &totals->pinned);
        read_total(line, "VmData:", &totals->private_data);
    }
    lines_close(&reader);
    return totals->mapped;
}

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
    struct totals totals;
    return !read_totals(&totals) || totals.pinned ||
           has_ring(totals.mapped - totals.private_data - moved_bytes);
}
