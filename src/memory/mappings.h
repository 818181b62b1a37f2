/* What the kernel says about this process's address space. Free of malloc. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum mapping_kind {
    MAPPING_PLAIN, /* Anonymous, and neither the main stack nor one of the kernel's own. */
    MAPPING_FILE,  /* Of a file that has a name. */
    MAPPING_SEGMENT,
    MAPPING_IO_RING, /* Of io_uring or AIO. */
    MAPPING_OTHER,
};

struct mapping {
    uint64_t start, end;
    uint64_t offset, inode, device;
    int protection;
    bool is_shared;
    enum mapping_kind kind;
    bool has_fork_advice; /* Known only to mappings_open_detailed. */
};

struct mapping_reader {
    int fd;
    bool can_query; /* PROCMAP_QUERY answers without reading the whole list (Linux 6.11). */
    bool detailed;
    bool only_shared; /* The caller may set this if it has no use for the others. */
    size_t used, filled;
    char text[2048];
};

/* False without /proc. The detailed list is slow, as the kernel counts pages for it. */
bool mappings_open(struct mapping_reader *reader);
bool mappings_open_detailed(struct mapping_reader *reader);
void mappings_close(struct mapping_reader *reader);

/* The first mapping that ends above `address`, which is at least the end of the last one. */
bool mappings_next(struct mapping_reader *reader, uint64_t address, struct mapping *mapping);

/* Whether all of [start, end) is mapped with `protection`. */
bool memory_allows(uint64_t start, uint64_t end, int protection);

/* Whether all of it is shared mappings of files that have names. */
bool memory_is_a_file(uint64_t start, uint64_t end);

/* Makes the pages present. False where touching them would raise a signal. Keeps errno. */
bool memory_fault_in(uint64_t address, uint64_t length, bool for_writing);

/* In bytes. */
struct memory_totals {
    uint64_t mapped, private_data, pinned;
};

bool memory_read_totals(struct memory_totals *totals);

/* 0 if unknown. */
unsigned thread_count(void);
