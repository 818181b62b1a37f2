/* Posting with the ibv_wr_* calls, in this process. */
#pragma once

#include "support/traffic.h"

#define SEND_OPERATIONS (IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM)
#define WRITE_OPERATIONS (IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM)
/* Those of FOR_EACH_OPCODE. */
#define BASIC_OPERATIONS                                             \
    (SEND_OPERATIONS | WRITE_OPERATIONS | IBV_QP_EX_WITH_RDMA_READ | \
     IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD)

/* Calls ibv_wr_start. The first request will be signalled, and have that id. */
struct ibv_qp_ex *build_start(const struct endpoint *endpoint, uint64_t id);

/* Adds a request with one of the basic opcodes to the list that has been started. */
void build_request(const struct endpoint *endpoint, struct request request);
#define build(endpoint, ...) build_request(endpoint, (struct request){__VA_ARGS__})
