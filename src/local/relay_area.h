/* The relay: requests that the target's own process carries out, a batch at a time.
 *
 * Each incarnation of a connected QP has one area in its segment's file, which only its peer
 * writes to. The peer fills the area and advances `submitted`. The owner serves the batch and
 * advances `served`. Each sends the other mail, and checks what it reads.
 *
 * An XRC door has one area too. Its many requesters take turns, a request at a time. */
#pragma once

#include "shm/segment.h"

#define RELAY_RECORDS 64U
#define RELAY_DATA_SIZE (256U << 10)

/* All or part of one request. */
struct relay_record {
    uint64_t iova, compare_or_add, swap;
    uint32_t rkey, immediate;
    uint32_t message_length;
    uint32_t offset, length; /* The part of the message. */
    uint32_t data_offset;
    uint8_t opcode;
    uint8_t solicited;
};

struct relay_area {
    /* The peer; `submitted` last, with release. */
    _Atomic uint32_t submitted, count, collected;
    _Atomic uint32_t requester_qpn, receiver_qpn; /* At a door. */

    /* The owner; `served` last, with release. `outcome` is that of the first record not done. */
    _Atomic uint32_t served CACHE_ALIGNED;
    _Atomic uint32_t done, outcome;

    struct relay_record records[RELAY_RECORDS] CACHE_ALIGNED;
    uint8_t data[RELAY_DATA_SIZE] __attribute__((aligned(4096)));
};

_Static_assert(sizeof(struct relay_area) <= RELAY_SPACING, "areas do not overlap");

static inline uint64_t relay_area_offset(uint32_t incarnation)
{
    return RELAY_BASE + incarnation * RELAY_SPACING;
}

static inline struct relay_area *relay_area_map(const struct segment *segment, uint32_t incarnation)
{
    struct relay_area *area = pages_map(NULL, sizeof(*area), PROT_READ | PROT_WRITE, MAP_SHARED,
                                        segment->fd, relay_area_offset(incarnation));
    if (area)
        pages_advise(area, sizeof(*area), MADV_DONTFORK);
    return area;
}

static inline void relay_area_free(const struct segment *segment, uint32_t incarnation)
{
    pages_punch(segment->fd, relay_area_offset(incarnation), RELAY_SPACING);
}
