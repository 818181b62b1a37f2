/* Prints the millions of 8-byte writes per second that one of the two posting interfaces reaches,
 * on a QP that is connected to itself. Each request is described afresh, as in a real program.
 *
 *     post_rate ibv_post_send|ibv_wr REQUESTS LIST_LENGTH
 */
#include "base/clock.h"

#include <err.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SIGNAL_EVERY 32U
#define WORDS 512U

static uint64_t memory[2][WORDS] __attribute__((aligned(4096)));
static struct ibv_mr *mr;

static void *need(void *object, const char *what)
{
    if (!object)
        err(EXIT_FAILURE, "cannot get %s", what);
    return object;
}

static void connect_to_itself(struct ibv_qp *qp)
{
    const int masks[] = {
        IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
        IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
            IBV_QP_MIN_RNR_TIMER,
        IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
            IBV_QP_TIMEOUT,
    };
    struct ibv_qp_attr attributes = {
        .port_num = 1,
        .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
        .path_mtu = IBV_MTU_1024,
        .dest_qp_num = qp->qp_num,
        .timeout = 14,
        .retry_cnt = 7,
        .ah_attr = {.is_global = 1, .port_num = 1, .grh.hop_limit = 1}};
    int error = ibv_query_gid(qp->context, 1, 0, &attributes.ah_attr.grh.dgid);
    for (unsigned step = 0; step < 3 && !error; step++) {
        attributes.qp_state = IBV_QPS_INIT + step;
        error = ibv_modify_qp(qp, &attributes, IBV_QP_STATE | masks[step]);
    }
    if (error)
        err(EXIT_FAILURE, "cannot connect the QP");
}

static struct ibv_qp *open_qp(void)
{
    struct ibv_device **devices = need(ibv_get_device_list(NULL), "the devices");
    struct ibv_context *context = need(ibv_open_device(need(devices[0], "a device")), "a context");
    struct ibv_qp_init_attr_ex wanted = {
        .qp_type = IBV_QPT_RC,
        .cap = {.max_send_wr = SIGNAL_EVERY, .max_send_sge = 1},
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
        .pd = need(ibv_alloc_pd(context), "a PD"),
        .send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE,
    };
    wanted.send_cq = wanted.recv_cq = need(ibv_create_cq(context, 4, NULL, NULL, 0), "a CQ");
    mr = need(ibv_reg_mr(wanted.pd, memory, sizeof memory,
                         IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE),
              "a region");
    struct ibv_qp *qp = need(ibv_create_qp_ex(context, &wanted), "a QP");
    connect_to_itself(qp);
    return qp;
}

static unsigned flags_of(uint64_t number)
{
    return (number + 1) % SIGNAL_EVERY ? 0 : IBV_SEND_SIGNALED;
}

static int post_structures(struct ibv_qp_ex *qp, uint64_t first, unsigned count)
{
    struct ibv_send_wr wrs[SIGNAL_EVERY];
    struct ibv_sge sges[SIGNAL_EVERY];
    for (unsigned i = 0; i < count; i++) {
        uint64_t number = first + i;
        sges[i] = (struct ibv_sge){(uintptr_t)&memory[0][number % WORDS], 8, mr->lkey};
        wrs[i].wr_id = number;
        wrs[i].next = i + 1 < count ? &wrs[i + 1] : NULL;
        wrs[i].sg_list = &sges[i];
        wrs[i].num_sge = 1;
        wrs[i].opcode = IBV_WR_RDMA_WRITE;
        wrs[i].send_flags = flags_of(number);
        wrs[i].wr.rdma.remote_addr = (uintptr_t)&memory[1][number % WORDS];
        wrs[i].wr.rdma.rkey = mr->rkey;
    }
    struct ibv_send_wr *bad = NULL;
    return ibv_post_send(&qp->qp_base, wrs, &bad);
}

static int post_by_calls(struct ibv_qp_ex *qp, uint64_t first, unsigned count)
{
    ibv_wr_start(qp);
    for (uint64_t number = first; number < first + count; number++) {
        qp->wr_id = number;
        qp->wr_flags = flags_of(number);
        ibv_wr_rdma_write(qp, mr->rkey, (uintptr_t)&memory[1][number % WORDS]);
        ibv_wr_set_sge(qp, mr->lkey, (uintptr_t)&memory[0][number % WORDS], 8);
    }
    return ibv_wr_complete(qp);
}

static void await_completion(struct ibv_cq *cq)
{
    struct ibv_wc wc;
    int count = 0;
    while (!count)
        count = ibv_poll_cq(cq, 1, &wc);
    if (count < 0 || wc.status != IBV_WC_SUCCESS)
        errx(EXIT_FAILURE, "a write has failed");
}

int main(int argc, char **argv)
{
    uint64_t total = argc == 4 ? strtoull(argv[2], NULL, 10) : 0;
    unsigned length = argc == 4 ? (unsigned)strtoul(argv[3], NULL, 10) : 0;
    if (total < WORDS || !length || SIGNAL_EVERY % length ||
        (strcmp(argv[1], "ibv_wr") != 0 && strcmp(argv[1], "ibv_post_send") != 0))
        errx(2, "usage: post_rate ibv_post_send|ibv_wr REQUESTS LIST_LENGTH");
    bool uses_calls = strcmp(argv[1], "ibv_wr") == 0;
    for (unsigned i = 0; i < WORDS; i++)
        memory[0][i] = i + 1;
    struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(open_qp());

    uint64_t start = clock_now();
    for (uint64_t posted = 0; posted < total; posted += length) {
        if ((uses_calls ? post_by_calls : post_structures)(qp, posted, length) != 0)
            errx(EXIT_FAILURE, "cannot post");
        if (flags_of(posted + length - 1))
            await_completion(qp->qp_base.send_cq);
    }
    double rate = (double)total * MICROSECOND / (double)(clock_now() - start);
    if (memcmp(memory[0], memory[1], sizeof memory[0]) != 0)
        errx(EXIT_FAILURE, "the writes have not arrived");
    printf("%.3f\n", rate);
    return 0;
}
