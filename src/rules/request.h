/* What a responder does with a request that names its memory, in whichever process that runs. */
#pragma once

#include "base/compiler.h"
#include "rules/opcode.h"

#include <stdbool.h>

/* `granted` is the QP's access flags, and `needed` the opcode's. */
static ALWAYS_INLINE bool request_is_allowed(unsigned granted, unsigned needed, uint64_t iova)
{
    return (granted & needed) == needed &&
           (needed != IBV_ACCESS_REMOTE_ATOMIC || iova % ATOMIC_SIZE == 0);
}

/* Returns the word's earlier value. */
static inline uint64_t request_run_atomic(enum ibv_wr_opcode opcode, void *word,
                                          uint64_t compare_or_add, uint64_t swap)
{
    if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
        return __atomic_fetch_add((uint64_t *)word, compare_or_add, __ATOMIC_SEQ_CST);
    __atomic_compare_exchange_n((uint64_t *)word, &compare_or_add, swap, false, __ATOMIC_SEQ_CST,
                                __ATOMIC_SEQ_CST);
    return compare_or_add;
}

/* Programs spin on the end of a message, so that is stored last: its last word if that is whole
 * and aligned, or else its last byte. `end` is the address after the message. */
static ALWAYS_INLINE size_t message_tail(uint64_t end, size_t length)
{
    return length >= sizeof(uint64_t) && end % sizeof(uint64_t) == 0 ? sizeof(uint64_t) : 1;
}
