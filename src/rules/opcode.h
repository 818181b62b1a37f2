/* What each send opcode carries and needs. Every path asks this table. */
#pragma once

#include <infiniband/verbs.h>
#include <stdint.h>

enum opcode_trait {
    OP_CARRIES_DATA = 1 << 0,  /* Local bytes travel to the responder. */
    OP_RETURNS_DATA = 1 << 1,  /* The responder's bytes land in the local buffers. */
    OP_NAMES_REGION = 1 << 2,  /* It has a remote address and key. */
    OP_TAKES_RECEIVE = 1 << 3, /* It consumes a receive request. */
    OP_HAS_IMMEDIATE = 1 << 4,
    OP_IS_ATOMIC = 1 << 5,
};

struct opcode_info {
    uint8_t traits;
    uint8_t qp_types;           /* Bit `1 << enum ibv_qp_type` for each type that may post it. */
    uint8_t remote_access;      /* The IBV_ACCESS_* flag that the responder must grant. */
    uint8_t send_completion;    /* enum ibv_wc_opcode */
    uint8_t receive_completion; /* enum ibv_wc_opcode */
};

#define OPCODE_COUNT (IBV_WR_ATOMIC_FETCH_AND_ADD + 1)
#define ATOMIC_SIZE 8U
#define GRH_SIZE 40U

#define ON_RC (1U << IBV_QPT_RC)
#define ON_RC_UC (ON_RC | 1U << IBV_QPT_UC)
#define ON_RC_UC_UD (ON_RC_UC | 1U << IBV_QPT_UD)

static const struct opcode_info opcode_table[OPCODE_COUNT] = {
    [IBV_WR_RDMA_WRITE] = {OP_CARRIES_DATA | OP_NAMES_REGION, ON_RC_UC, IBV_ACCESS_REMOTE_WRITE,
                           IBV_WC_RDMA_WRITE, 0},
    [IBV_WR_RDMA_WRITE_WITH_IMM] = {OP_CARRIES_DATA | OP_NAMES_REGION | OP_TAKES_RECEIVE |
                                        OP_HAS_IMMEDIATE,
                                    ON_RC_UC, IBV_ACCESS_REMOTE_WRITE, IBV_WC_RDMA_WRITE,
                                    IBV_WC_RECV_RDMA_WITH_IMM},
    [IBV_WR_SEND] = {OP_CARRIES_DATA | OP_TAKES_RECEIVE, ON_RC_UC_UD, 0, IBV_WC_SEND, IBV_WC_RECV},
    [IBV_WR_SEND_WITH_IMM] = {OP_CARRIES_DATA | OP_TAKES_RECEIVE | OP_HAS_IMMEDIATE, ON_RC_UC_UD, 0,
                              IBV_WC_SEND, IBV_WC_RECV},
    [IBV_WR_RDMA_READ] = {OP_RETURNS_DATA | OP_NAMES_REGION, ON_RC, IBV_ACCESS_REMOTE_READ,
                          IBV_WC_RDMA_READ, 0},
    [IBV_WR_ATOMIC_CMP_AND_SWP] = {OP_RETURNS_DATA | OP_NAMES_REGION | OP_IS_ATOMIC, ON_RC,
                                   IBV_ACCESS_REMOTE_ATOMIC, IBV_WC_COMP_SWAP, 0},
    [IBV_WR_ATOMIC_FETCH_AND_ADD] = {OP_RETURNS_DATA | OP_NAMES_REGION | OP_IS_ATOMIC, ON_RC,
                                     IBV_ACCESS_REMOTE_ATOMIC, IBV_WC_FETCH_ADD, 0},
};
