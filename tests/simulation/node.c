#include "simulation/node.h"

#include "rules/opcode.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>

char expect_context[64];

void expect_failed(const char *condition, const char *file, int line)
{
    fprintf(stderr, "%s:%d: expected %s %s\n", file, line, condition, expect_context);
    abort();
}

static struct node *node_of(struct roce_qp *qp)
{
    return container_of(qp, struct node, qp);
}

static struct node_request *unfinished_request(struct node *node, uint32_t index)
{
    uint32_t slot = index - node->first_request;
    expect(!node->request_failed && slot >= node->completed && slot < node->posted);
    return &node->requests[slot];
}

static bool read_request(struct roce_qp *qp, uint32_t index, struct roce_request *request)
{
    struct node *node = node_of(qp);
    if (index - node->first_request == node->posted)
        return false;
    *request = unfinished_request(node, index)->request;
    return true;
}

static enum ibv_wc_status map_request(struct roce_qp *qp, uint32_t index, struct iovec *pieces)
{
    const struct node_request *entry = unfinished_request(node_of(qp), index);
    if (entry->bad_key)
        return IBV_WC_LOC_PROT_ERR;
    pieces[0] = (struct iovec){entry->buffer, entry->split};
    pieces[1] = (struct iovec){NULL, 0};
    pieces[2] = (struct iovec){entry->buffer + entry->split, entry->request.length - entry->split};
    return IBV_WC_SUCCESS;
}

static void complete_request(struct roce_qp *qp, uint32_t index, enum ibv_wc_status status)
{
    struct node *node = node_of(qp);
    expect(index - node->first_request == node->completed);
    unfinished_request(node, index)->status = status;
    node->completed++;
    node->request_failed = status != IBV_WC_SUCCESS;
    if (node->request_completed)
        node->request_completed(node);
}

static enum outcome map_remote(struct roce_qp *qp, unsigned access, uint32_t rkey, uint64_t address,
                               uint32_t length, uint8_t **bytes)
{
    struct node *node = node_of(qp);
    expect(node->failure == OUTCOME_DONE);
    if (!length)
        return OUTCOME_DONE;
    uint64_t offset = address - REGION_ADDRESS;
    if (rkey != REGION_KEY || !(node->access & access) || offset > REGION_SIZE ||
        length > REGION_SIZE - offset)
        return OUTCOME_ACCESS_ERROR;
    *bytes = node->region + offset;
    return OUTCOME_DONE;
}

uint64_t apply_atomic(const struct roce_request *request, uint8_t *target)
{
    uint64_t original;
    memcpy(&original, target, sizeof original);
    uint64_t value = original + request->swap_or_add;
    if (request->opcode == IBV_WR_ATOMIC_CMP_AND_SWP)
        value = original == request->compare ? request->swap_or_add : original;
    memcpy(target, &value, sizeof value);
    return original;
}

static enum outcome run_atomic(struct roce_qp *qp, const struct roce_request *request,
                               uint64_t *original)
{
    if (request->address % ATOMIC_SIZE)
        return OUTCOME_INVALID_REQUEST;
    uint8_t *target = NULL;
    enum outcome outcome = map_remote(qp, IBV_ACCESS_REMOTE_ATOMIC, request->rkey, request->address,
                                      ATOMIC_SIZE, &target);
    if (outcome == OUTCOME_DONE) {
        *original = apply_atomic(request, target);
        node_of(qp)->atomics_run++;
    }
    return outcome;
}

static bool claim_receive(struct roce_qp *qp)
{
    struct node *node = node_of(qp);
    expect(!node->holds_receive && node->failure == OUTCOME_DONE);
    node->holds_receive = node->receives_completed < node->receives_posted;
    return node->holds_receive;
}

static enum outcome fill_receive(struct roce_qp *qp, uint32_t offset, const uint8_t *bytes,
                                 uint32_t length)
{
    struct node *node = node_of(qp);
    expect(node->holds_receive);
    const struct node_receive *receive = &node->receives[node->receives_completed];
    if (receive->broken)
        return OUTCOME_RECEIVE_BROKEN;
    if ((uint64_t)offset + length > receive->capacity)
        return OUTCOME_RECEIVE_TOO_SHORT;
    memcpy(receive->buffer + offset, bytes, length);
    return OUTCOME_DONE;
}

static void release_receive(struct roce_qp *qp)
{
    expect(node_of(qp)->holds_receive);
    node_of(qp)->holds_receive = false;
}

static void complete_receive(struct roce_qp *qp, const struct roce_arrival *arrival)
{
    struct node *node = node_of(qp);
    release_receive(qp);
    node->receives[node->receives_completed++].arrival = *arrival;
    if (node->receive_completed)
        node->receive_completed(node);
}

static void established(struct roce_qp *qp)
{
    node_of(qp)->times_established++;
}

static void fail(struct roce_qp *qp, enum outcome outcome)
{
    struct node *node = node_of(qp);
    expect(node->failure == OUTCOME_DONE && outcome != OUTCOME_DONE && !node->holds_receive);
    node->failure = outcome;
}

static const struct roce_device device = {
    .read_request = read_request,
    .map_request = map_request,
    .complete_request = complete_request,
    .map_remote = map_remote,
    .run_atomic = run_atomic,
    .claim_receive = claim_receive,
    .fill_receive = fill_receive,
    .complete_receive = complete_receive,
    .release_receive = release_receive,
    .established = established,
    .fail = fail,
};

static void start(struct node *node, unsigned side, const struct pairing *pairing)
{
    static const char *const addresses[2][2] = {{"::ffff:192.0.2.1", "::ffff:192.0.2.2"},
                                                {"2001:db8::1", "2001:db8::2"}};
    static const uint32_t qpns[2] = {0x123456, 0xabcdef};

    memset(node, 0, offsetof(struct node, requests));
    node->first_request = pairing->sending.first_request;
    node->access = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
    node->route = (struct roce_route){
        .source_port = (uint16_t)(50000 + side), .destination_port = ROCE_PORT, .hop_limit = 64};
    inet_pton(AF_INET6, addresses[pairing->ipv6][side], &node->route.source);
    inet_pton(AF_INET6, addresses[pairing->ipv6][!side], &node->route.destination);

    roce_qp_init(&node->qp, pairing->type, qpns[side], &device, &node->counters);
    node->qp.qkey = NODE_QKEY;
    node->qp.min_rnr_timer = pairing->min_rnr_timer;
    struct roce_path path = {.mtu = pairing->mtu,
                             .route = node->route,
                             .peer_qpn = qpns[!side],
                             .expected_psn = pairing->sending.psn,
                             .max_dest_rd_atomic = pairing->max_dest_rd_atomic};
    roce_qp_start_responder(&node->qp, &path);
    roce_qp_start_requester(&node->qp, &pairing->sending);
}

void node_connect(struct node *a, struct node *b, const struct pairing *pairing)
{
    start(a, 0, pairing);
    start(b, 1, pairing);
}

void flatten_batch(const struct roce_batch *batch, uint8_t *bytes)
{
    size_t size = 0;
    for (unsigned i = 0; i < batch->piece_count; i++) {
        memcpy(bytes + size, batch->pieces[i].iov_base, batch->pieces[i].iov_len);
        size += batch->pieces[i].iov_len;
    }
    expect(size == batch->size && size <= BATCH_MAX_SIZE);
    expect((size - 1) / batch->segment_size + 1 == batch->segment_count);
}
