#include "transport.h"

#include <infiniband/verbs.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MAX_DESCRIPTOR 1024

struct details {
    union ibv_gid gid;
    uint32_t qpn, rkey;
    uint64_t address;
};

static struct part own;
static struct ibv_cq *cq;
static struct ibv_mr *mr;
static struct ibv_qp *qps[SENDERS];
static struct details peers[SENDERS];

/* net.core.rmem_max belongs to the whole machine, so this stands in for it. */
__attribute__((visibility("default"))) int setsockopt(int fd, int level, int optname,
                                                      const void *optval, socklen_t optlen)
{
    static const int stock = STOCK_BUFFER_SIZE;
    bool is_capped = own.has_stock_buffers && level == SOL_SOCKET && optname == SO_RCVBUF;
    return (int)syscall(SYS_setsockopt, fd, level, optname, is_capped ? &stock : optval, optlen);
}

/* The agent has opened the socket for RoCEv2. */
static void cap_open_sockets(void)
{
    for (int fd = 0; own.has_stock_buffers && fd < MAX_DESCRIPTOR; fd++)
        setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &fd, sizeof fd);
}

void transport_open(const struct part *part, struct card *own_cards)
{
    own = *part;
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_context *context = devices && *devices ? ibv_open_device(*devices) : NULL;
    check(context);
    struct ibv_pd *pd = ibv_alloc_pd(context);
    cq = ibv_create_cq(context, 2 * SENDERS * DEPTH, NULL, ibv_create_comp_channel(context), 0);
    void *bytes = aligned_alloc(SIZE, SIZE);
    check(pd && cq && bytes);
    mr = ibv_reg_mr(pd, memset(bytes, 1, SIZE), SIZE,
                    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ);
    check(mr);
    for (unsigned i = own.first; i < own.first + own.count; i++) {
        struct ibv_qp_init_attr init = {.send_cq = cq,
                                        .recv_cq = cq,
                                        .cap = {DEPTH, 1, 1, 1, 0},
                                        .qp_type = IBV_QPT_RC,
                                        .sq_sig_all = 1};
        struct details details = {.rkey = mr->rkey, .address = (uintptr_t)bytes};
        qps[i] = ibv_create_qp(pd, &init);
        check(qps[i] && ibv_query_gid(context, 1, 0, &details.gid) == 0);
        details.qpn = qps[i]->qp_num;
        memcpy(&own_cards[i], &details, sizeof details);
    }
}

static void connect_qp(struct ibv_qp *qp, const struct details *peer)
{
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_INIT,
        .port_num = 1,
        .qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
        .path_mtu = IBV_MTU_4096,
        .dest_qp_num = peer->qpn,
        .max_dest_rd_atomic = 16,
        .max_rd_atomic = 16,
        .timeout = 17,
        .retry_cnt = 7,
        .ah_attr = {.grh = {.dgid = peer->gid, .hop_limit = 64}, .is_global = 1, .port_num = 1},
    };
    static const int masks[] = {
        IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
        IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
            IBV_QP_MIN_RNR_TIMER,
        IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
            IBV_QP_MAX_QP_RD_ATOMIC,
    };
    for (; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
        check(ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[attr.qp_state - IBV_QPS_INIT]) == 0);
}

void transport_connect(const struct card *peer_cards)
{
    for (unsigned i = own.first; i < own.first + own.count; i++) {
        memcpy(&peers[i], &peer_cards[i], sizeof peers[i]);
        connect_qp(qps[i], &peers[i]);
    }
    cap_open_sockets();
}

void transport_post(unsigned index, uint32_t length)
{
    const struct details *peer = &peers[index];
    struct ibv_sge sge = {(uintptr_t)mr->addr, length, mr->lkey};
    struct ibv_send_wr wr = {
        .wr_id = index,
        .sg_list = &sge,
        .num_sge = 1,
        .opcode = own.is_read && length == SIZE ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
        .wr.rdma = {peer->address, peer->rkey},
    };
    struct ibv_send_wr *bad;
    check(ibv_post_send(qps[index], &wr, &bad) == 0);
}

unsigned transport_await(bool may_sleep)
{
    struct ibv_wc wc;
    for (bool is_armed = false; ibv_poll_cq(cq, 1, &wc) == 0; is_armed = may_sleep && !is_armed) {
        void *context;
        if (is_armed) {
            check(ibv_get_cq_event(cq->channel, &cq, &context) == 0);
            ibv_ack_cq_events(cq, 1);
        } else if (may_sleep) {
            check(ibv_req_notify_cq(cq, 0) == 0);
        }
    }
    check(wc.status == IBV_WC_SUCCESS);
    return (unsigned)wc.wr_id;
}

void transport_idle(bool may_sleep)
{
    struct ibv_wc wc;
    check(may_sleep ? usleep(1000) == 0 : ibv_poll_cq(cq, 1, &wc) == 0);
}
