/* Copies a buffer block by block with RDMA WRITEs, and survives failures: it drops everything,
 * connects anew, and goes on after the last block that completed. recovery-test tries that code.
 *
 *     cc recovery.c -o recovery -libverbs
 *     nonic run --fault status=retry_exc_err@40 -- ./recovery */
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
    BLOCKS = 100,
    BLOCK_SIZE = 16384,
    DEPTH = 8,
    ATTEMPTS = 100,
    PAUSE_MICROSECONDS = 20000,
};

static struct {
    unsigned char source[BLOCKS][BLOCK_SIZE], copy[BLOCKS][BLOCK_SIZE];
} memory;

/* Both ends are in this process, to keep the example short. */
struct connection {
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_mr *mr;
    struct ibv_cq *cq;
    struct ibv_qp *qps[2];
};

static bool failed(const char *what, const char *why)
{
    printf("%s: %s\n", what, why);
    return false;
}

static bool connect_to(struct ibv_qp *qp, const struct ibv_qp *peer)
{
    struct ibv_qp_attr attr = {.port_num = 1,
                               .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
                               .path_mtu = IBV_MTU_1024,
                               .dest_qp_num = peer->qp_num,
                               .ah_attr = {.is_global = 1, .port_num = 1, .grh.hop_limit = 64},
                               .timeout = 14,
                               .retry_cnt = 3};
    static const int masks[] = {
        [IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
        [IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                        IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
        [IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                        IBV_QP_MAX_QP_RD_ATOMIC};
    if (ibv_query_gid(qp->context, 1, 0, &attr.ah_attr.grh.dgid) != 0)
        return false;
    for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
        if ((errno = ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[attr.qp_state])) != 0)
            return false;
    return true;
}

static bool open_connection(struct connection *c, struct ibv_device *device)
{
    const int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
    if (!(c->context = ibv_open_device(device)) || !(c->pd = ibv_alloc_pd(c->context)) ||
        !(c->mr = ibv_reg_mr(c->pd, &memory, sizeof(memory), access)) ||
        !(c->cq = ibv_create_cq(c->context, 4 * DEPTH, NULL, NULL, 0)))
        return false;
    struct ibv_qp_init_attr wanted = {.send_cq = c->cq,
                                      .recv_cq = c->cq,
                                      .cap = {.max_send_wr = DEPTH, .max_send_sge = 1},
                                      .qp_type = IBV_QPT_RC,
                                      .sq_sig_all = 1};
    return (c->qps[0] = ibv_create_qp(c->pd, &wanted)) &&
           (c->qps[1] = ibv_create_qp(c->pd, &wanted)) && connect_to(c->qps[0], c->qps[1]) &&
           connect_to(c->qps[1], c->qps[0]) &&
           fcntl(c->context->async_fd, F_SETFL, O_NONBLOCK) == 0;
}

static void close_connection(struct connection *c)
{
    for (int i = 0; i < 2; i++)
        if (c->qps[i])
            ibv_destroy_qp(c->qps[i]);
    if (c->cq)
        ibv_destroy_cq(c->cq);
    if (c->mr)
        ibv_dereg_mr(c->mr);
    if (c->pd)
        ibv_dealloc_pd(c->pd);
    if (c->context)
        ibv_close_device(c->context);
}

static int post_block(const struct connection *c, int block)
{
    struct ibv_sge sge = {(uintptr_t)memory.source[block], BLOCK_SIZE, c->mr->lkey};
    struct ibv_send_wr wr = {.sg_list = &sge,
                             .num_sge = 1,
                             .opcode = IBV_WR_RDMA_WRITE,
                             .wr.rdma = {(uintptr_t)memory.copy[block], c->mr->rkey}};
    struct ibv_send_wr *bad_wr;
    return ibv_post_send(c->qps[0], &wr, &bad_wr);
}

/* A CQ that has overrun stays silent, so only this event tells of it. */
static bool cq_has_overrun(const struct connection *c)
{
    struct ibv_async_event event;
    if (ibv_get_async_event(c->context, &event) != 0)
        return false;
    ibv_ack_async_event(&event);
    return event.event_type == IBV_EVENT_CQ_ERR;
}

static bool copy_rest(const struct connection *c, int *done)
{
    for (int posted = *done; *done < BLOCKS;) {
        for (; posted < BLOCKS && posted < *done + DEPTH; posted++)
            if ((errno = post_block(c, posted)) != 0)
                return failed("posting", strerror(errno));
        struct ibv_wc wc;
        int count = ibv_poll_cq(c->cq, 1, &wc);
        if (count < 0 || (count == 0 && cq_has_overrun(c)))
            return failed("polling", "the CQ is broken");
        if (count && wc.status != IBV_WC_SUCCESS)
            return failed("writing", ibv_wc_status_str(wc.status));
        *done += count;
    }
    return true;
}

int main(void)
{
    for (int block = 0; block < BLOCKS; block++)
        memset(memory.source[block], block + 1, BLOCK_SIZE);
    int done = 0;
    for (int attempt = 1; attempt <= ATTEMPTS; attempt++, usleep(PAUSE_MICROSECONDS)) {
        struct ibv_device **devices = ibv_get_device_list(NULL);
        bool has_device = devices && devices[0];
        struct connection connection = {0};
        if (has_device && open_connection(&connection, devices[0]))
            copy_rest(&connection, &done);
        else
            failed("connecting", has_device ? strerror(errno) : "there is no device");
        close_connection(&connection);
        if (devices)
            ibv_free_device_list(devices);
        if (!has_device)
            break;
        if (done == BLOCKS) {
            bool is_equal = memcmp(memory.source, memory.copy, sizeof(memory.copy)) == 0;
            printf("%s in attempt %d\n", is_equal ? "copied" : "CORRUPTED", attempt);
            return !is_equal;
        }
    }
    printf("gave up after %d blocks\n", done);
    return 1;
}
