/* A QP that writes a greeting to itself. An argument puts one bug into it, for --check to find.
 *
 *     cc -g hello.c -o hello -libverbs
 *     nonic run --check -- ./hello [overrun | no-access | early-reuse | unsignalled | leak]
 */
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DEPTH 4
#define SIZE 64

static const char *bug = "";

static bool has_bug(const char *name)
{
    return strcmp(bug, name) == 0;
}

static void require(bool success, const char *what)
{
    if (!success) {
        fprintf(stderr, "hello: %s failed\n", what);
        exit(EXIT_FAILURE);
    }
}

static void connect_to_itself(struct ibv_qp *qp)
{
    struct ibv_qp_attr to = {
        .qp_state = IBV_QPS_INIT,
        .port_num = 1,
        .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
        .path_mtu = IBV_MTU_1024,
        .dest_qp_num = qp->qp_num,
        .ah_attr = {.is_global = 1, .port_num = 1, .grh.hop_limit = 64},
        .timeout = 14,
        .retry_cnt = 7,
        .rnr_retry = 7,
    };
    require(!ibv_query_gid(qp->context, 1, 0, &to.ah_attr.grh.dgid), "ibv_query_gid");
    int mask = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
    require(!ibv_modify_qp(qp, &to, IBV_QP_STATE | mask), "the move to INIT");
    to.qp_state = IBV_QPS_RTR;
    mask = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
           IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    require(!ibv_modify_qp(qp, &to, IBV_QP_STATE | mask), "the move to RTR");
    to.qp_state = IBV_QPS_RTS;
    mask = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
           IBV_QP_MAX_QP_RD_ATOMIC;
    require(!ibv_modify_qp(qp, &to, IBV_QP_STATE | mask), "the move to RTS");
}

/* From the first half of the region to the second. */
static void write_greeting(struct ibv_qp *qp, struct ibv_mr *mr)
{
    char *greeting = mr->addr;
    struct ibv_sge source = {(uintptr_t)greeting, SIZE, mr->lkey};
    struct ibv_send_wr wr = {
        .wr_id = 7,
        .sg_list = &source,
        .num_sge = 1,
        .opcode = IBV_WR_RDMA_WRITE,
        .send_flags = has_bug("unsignalled") ? 0 : IBV_SEND_SIGNALED,
        .wr.rdma = {source.addr + SIZE + has_bug("overrun"), mr->rkey},
    };
    for (int round = 0; round <= DEPTH; round++) {
        struct ibv_send_wr *bad_wr = NULL;
        snprintf(greeting, SIZE, "hello");
        require(!ibv_post_send(qp, &wr, &bad_wr), "ibv_post_send");
        if (has_bug("early-reuse"))
            greeting[0] = 'j';
        struct ibv_wc wc = {0};
        while (wr.send_flags && ibv_poll_cq(qp->send_cq, 1, &wc) == 0)
            continue;
        require(wc.status == IBV_WC_SUCCESS, "the write");
    }
}

int main(int argc, char **argv)
{
    static char buffer[2 * SIZE];
    if (argc > 1)
        bug = argv[1];
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_context *context = devices && *devices ? ibv_open_device(*devices) : NULL;
    require(context, "opening a device");
    ibv_free_device_list(devices);

    struct ibv_pd *pd = ibv_alloc_pd(context);
    struct ibv_cq *cq = ibv_create_cq(context, DEPTH, NULL, NULL, 0);
    require(pd && cq, "making a PD and a CQ");
    int access = IBV_ACCESS_LOCAL_WRITE | (has_bug("no-access") ? 0 : IBV_ACCESS_REMOTE_WRITE);
    struct ibv_mr *mr = ibv_reg_mr(pd, buffer, sizeof(buffer), access);
    struct ibv_qp_init_attr shape = {.send_cq = cq,
                                     .recv_cq = cq,
                                     .cap = {.max_send_wr = DEPTH, .max_send_sge = 1},
                                     .qp_type = IBV_QPT_RC};
    struct ibv_qp *qp = ibv_create_qp(pd, &shape);
    require(mr && qp, "making a region and a QP");

    connect_to_itself(qp);
    write_greeting(qp, mr);
    puts(buffer + SIZE);

    ibv_destroy_qp(qp);
    ibv_dereg_mr(mr);
    ibv_destroy_cq(cq);
    if (has_bug("leak"))
        return EXIT_SUCCESS;
    ibv_dealloc_pd(pd);
    ibv_close_device(context);
    return EXIT_SUCCESS;
}
