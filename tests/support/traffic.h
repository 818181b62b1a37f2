/* Posting work, and waiting for its completions. */
#pragma once

#include "support/endpoint.h"

#define GRH_BYTES ((size_t)40)
#define MAX_TEST_SGE 32

/* Stands for an empty scatter/gather list. */
#define NO_SGE ((struct ibv_sge){0})

static inline bool is_send(enum ibv_wr_opcode opcode)
{
    return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
}

static inline bool has_immediate(enum ibv_wr_opcode opcode)
{
    return opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

static inline bool takes_receive(enum ibv_wr_opcode opcode)
{
    return is_send(opcode) || has_immediate(opcode);
}

static inline bool is_atomic(enum ibv_wr_opcode opcode)
{
    return opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

static inline bool returns_data(enum ibv_wr_opcode opcode)
{
    return opcode == IBV_WR_RDMA_READ || is_atomic(opcode);
}

/* Every opcode from RDMA_WRITE to fetch-and-add. */
#define FOR_EACH_OPCODE(opcode) \
    for (enum ibv_wr_opcode opcode = 0; (opcode) <= IBV_WR_ATOMIC_FETCH_AND_ADD; (opcode)++)
/* RC, UC and UD. */
#define FOR_EACH_TYPE(type) for (enum ibv_qp_type type = IBV_QPT_RC; (type) <= IBV_QPT_UD; (type)++)

/* What comes before the data in a receive of that QP. */
static inline size_t header_length(const struct endpoint *endpoint)
{
    return endpoint->type == IBV_QPT_UD ? GRH_BYTES : 0;
}

struct request {
    enum ibv_wr_opcode opcode;
    uint64_t id;
    struct ibv_sge local;
    struct remote remote;
    unsigned flags; /* Besides IBV_SEND_SIGNALED. */
    bool unsignalled;
    uint32_t immediate; /* Or the key to invalidate. */
    uint64_t compare_add, swap;
};

/* The work request for it, which points into `request`. */
struct ibv_send_wr request_wr(const struct endpoint *endpoint, struct request *request);

/* For example: post(&a, .opcode = IBV_WR_SEND_WITH_IMM, .id = 1, .immediate = 5). The try_ forms
 * return the verb's result, after checking bad_wr; the others must succeed. */
#define post(endpoint, ...) HERE(post_request(endpoint, (struct request){__VA_ARGS__}))
#define try_post(endpoint, ...) try_post_request(endpoint, (struct request){__VA_ARGS__})
void post_request(const struct endpoint *endpoint, struct request request);
int try_post_request(const struct endpoint *endpoint, struct request request);

#define post_send(endpoint, wr_id, sge) \
    post(endpoint, .opcode = IBV_WR_SEND, .id = (wr_id), .local = (sge))
#define post_write(endpoint, wr_id, sge, target) \
    post(endpoint, .opcode = IBV_WR_RDMA_WRITE, .id = (wr_id), .local = (sge), .remote = (target))
#define post_read(endpoint, wr_id, sge, source) \
    post(endpoint, .opcode = IBV_WR_RDMA_READ, .id = (wr_id), .local = (sge), .remote = (source))

/* Posts the requests as one list, in this process. Gives the verb's result, and in `accepted` the
 * number of requests before bad_wr. */
int try_post_list(const struct endpoint *endpoint, struct ibv_send_wr *wrs, size_t count,
                  size_t *accepted);

/* Posts one request with a scatter/gather list in place of `local`, in this process. */
int try_post_gather(const struct endpoint *endpoint, struct request request, struct ibv_sge *list,
                    int count);

/* These post to the endpoint's SRQ if it has one. */
int try_post_scatter(const struct endpoint *endpoint, uint64_t id, const struct ibv_sge *list,
                     int count);
void post_receive(const struct endpoint *endpoint, uint64_t id, struct ibv_sge sge);
#define post_receive(...) HERE(post_receive(__VA_ARGS__))

/* Whether a completion came within that time. */
bool poll_for(struct peer *owner, struct ibv_cq *cq, uint64_t duration, struct ibv_wc *wc);

struct ibv_wc next_completion(struct peer *owner, struct ibv_cq *cq);
#define next_completion(...) HERE(next_completion(__VA_ARGS__))

/* The CQ's next completion must be the endpoint's, with this id and status. */
struct ibv_wc expect_completion(const struct endpoint *endpoint, struct ibv_cq *cq, uint64_t id,
                                enum ibv_wc_status status);
#define expect_send(endpoint, id, status) \
    HERE(expect_completion(endpoint, (endpoint)->send_cq, id, status))
#define expect_receive(endpoint, id, status) \
    HERE(expect_completion(endpoint, (endpoint)->recv_cq, id, status))

/* Posts one request, and waits for it to end with that status. */
void expect_outcome(const struct endpoint *endpoint, enum ibv_wc_status status,
                    struct request request);
#define expect_request(endpoint, status, ...) \
    HERE(expect_outcome(endpoint, status, (struct request){__VA_ARGS__}))
#define expect_write(endpoint, sge, target, status)                               \
    expect_request(endpoint, status, .opcode = IBV_WR_RDMA_WRITE, .local = (sge), \
                   .remote = (target))
#define expect_read(endpoint, sge, source, status) \
    expect_request(endpoint, status, .opcode = IBV_WR_RDMA_READ, .local = (sge), .remote = (source))

/* Neither of the endpoint's CQs yields anything for a while. */
void expect_silence(const struct endpoint *endpoint);
#define expect_silence(...) HERE(expect_silence(__VA_ARGS__))

/* Returns once the receiving process has dealt with all packets that this host has sent to it. Only
 * then is it certain that an unreliable message has been dropped. */
void await_earlier_packets(struct peer *sender, struct peer *receiver);
#define await_earlier_packets(...) HERE(await_earlier_packets(__VA_ARGS__))

/* A message gets from one idle endpoint to the other. It uses the ends of their buffers. */
void expect_working(const struct endpoint *from, const struct endpoint *to);
#define expect_working(...) HERE(expect_working(__VA_ARGS__))
