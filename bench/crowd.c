/* Transfers of 1 MiB in company, between two network namespaces. It starts on the receiver's host,
 * and its senders enter the other.
 *
 *     crowd incast write|read NAMESPACE CPU   16 senders, and socket buffers of the stock size.
 *                                             Prints GB/s, Jain's index and the count of transfers.
 *     crowd beside write|read NAMESPACE CPU   8-byte writes on a second QP. Prints their p99 in us.
 *
 * CPU is where the senders run. */
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define SIZE (1U << 20)
#define SENDERS 16U
#define DEPTH 4U
#define SECONDS 1.0
#define STOCK_BUFFER_SIZE (208 * 1024)
#define MAX_DESCRIPTOR 256
#define MAX_SAMPLES 200000U

#define check(condition) ((condition) ? (void)0 : fail(#condition))

struct card {
    union ibv_gid gid;
    uint32_t qpn, rkey;
    uint64_t address;
};

/* Shared by all processes. A side's cards are written before it first meets the others. */
static struct board {
    struct card cards[2][SENDERS];
    atomic_uint arrived;
    atomic_uint timely[SENDERS], total;
} * board;

static bool is_incast, is_read;
static unsigned process_count;

static struct ibv_cq *cq;
static struct ibv_mr *mr;
static struct ibv_qp *qps[SENDERS];

static _Noreturn void fail(const char *what)
{
    fprintf(stderr, "crowd: failed: %s (%s)\n", what, strerror(errno));
    exit(1);
}

/* net.core.rmem_max belongs to the whole machine, so this stands in for it. */
__attribute__((visibility("default"))) int setsockopt(int fd, int level, int optname,
                                                      const void *optval, socklen_t optlen)
{
    static const int stock = STOCK_BUFFER_SIZE;
    bool is_capped = is_incast && level == SOL_SOCKET && optname == SO_RCVBUF;
    return (int)syscall(SYS_setsockopt, fd, level, optname, is_capped ? &stock : optval, optlen);
}

/* The agent has opened the socket for RoCEv2. */
static void cap_open_sockets(void)
{
    for (int fd = 0; is_incast && fd < MAX_DESCRIPTOR; fd++)
        setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &fd, sizeof fd);
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void meet(bool polls)
{
    static unsigned meetings;
    struct ibv_wc wc;
    meetings++;
    board->arrived++;
    while (board->arrived < meetings * process_count)
        check(polls ? ibv_poll_cq(cq, 1, &wc) == 0 : usleep(1000) == 0);
}

static void open_qps(bool is_sender, unsigned first, unsigned count)
{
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
    for (unsigned i = first; i < first + count; i++) {
        struct ibv_qp_init_attr init = {.send_cq = cq,
                                        .recv_cq = cq,
                                        .cap = {DEPTH, 1, 1, 1, 0},
                                        .qp_type = IBV_QPT_RC,
                                        .sq_sig_all = 1};
        struct card *card = &board->cards[is_sender][i];
        qps[i] = ibv_create_qp(pd, &init);
        check(qps[i] && ibv_query_gid(context, 1, 0, &card->gid) == 0);
        card->qpn = qps[i]->qp_num;
        card->rkey = mr->rkey;
        card->address = (uintptr_t)bytes;
    }
}

static void connect_qp(struct ibv_qp *qp, const struct card *peer)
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

static void post(unsigned index, uint32_t length)
{
    const struct card *peer = &board->cards[is_read][index];
    struct ibv_sge sge = {(uintptr_t)mr->addr, length, mr->lkey};
    struct ibv_send_wr wr = {
        .wr_id = index,
        .sg_list = &sge,
        .num_sge = 1,
        .opcode = is_read && length == SIZE ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
        .wr.rdma = {peer->address, peer->rkey},
    };
    struct ibv_send_wr *bad;
    check(ibv_post_send(qps[index], &wr, &bad) == 0);
}

/* Gives the QP's index. */
static unsigned await_completion(bool may_sleep)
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

static void run_incast(unsigned first, unsigned count)
{
    double end = now() + SECONDS;
    for (unsigned i = 0; i < count * DEPTH; i++)
        post(first + i % count, SIZE);
    for (unsigned pending = count * DEPTH; pending; board->total++) {
        unsigned index = await_completion(!is_read);
        if (now() < end) {
            board->timely[index]++;
            post(index, SIZE);
        } else {
            pending--;
        }
    }
}

static void report_incast(void)
{
    double sum = 0;
    double squares = 0;
    for (unsigned i = 0; i < SENDERS; i++) {
        sum += board->timely[i];
        squares += (double)board->timely[i] * board->timely[i];
    }
    printf("%f %f %u\n", sum * SIZE / SECONDS / 1e9, sum * sum / SENDERS / squares, board->total);
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void run_beside(void)
{
    static double samples[MAX_SAMPLES];
    unsigned count = 0;
    for (unsigned i = 0; i < DEPTH; i++)
        post(0, SIZE);
    for (double end = now() + SECONDS; now() < end && count < MAX_SAMPLES;) {
        double start = now();
        post(1, sizeof(uint64_t));
        while (await_completion(false) == 0)
            post(0, SIZE);
        samples[count++] = now() - start;
    }
    for (unsigned i = 0; i < DEPTH; i++)
        await_completion(false);
    qsort(samples, count, sizeof *samples, compare);
    printf("%f\n", samples[count * 99 / 100] * 1e6);
}

static void take_part(bool is_sender, unsigned first, unsigned count)
{
    open_qps(is_sender, first, count);
    meet(false);
    for (unsigned i = first; i < first + count; i++)
        connect_qp(qps[i], &board->cards[!is_sender][i]);
    cap_open_sockets();
    meet(false);
    /* A connection's first long request only starts the negotiation. They take turns. */
    for (unsigned i = first; is_sender != is_read && i < first + count; i++, board->total++) {
        while (board->total < i)
            usleep(1000);
        post(i, SIZE);
        await_completion(true);
    }
    meet(false);
    if (is_sender != is_read && is_incast)
        run_incast(first, count);
    else if (is_sender != is_read)
        run_beside();
    meet(!is_sender || !is_incast);
}

static void start_sender(unsigned index, const char *namespace, const char *cpu)
{
    pid_t child = fork();
    check(child >= 0);
    if (child)
        return;
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(strtoul(cpu, NULL, 10), &cpus);
    int fd = open(namespace, O_RDONLY | O_CLOEXEC);
    check(fd >= 0 && setns(fd, CLONE_NEWNET) == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
    check(sched_setaffinity(0, sizeof cpus, &cpus) == 0);
    take_part(true, index, is_incast ? 1 : 2);
    exit(0);
}

int main(int argc, char **argv)
{
    is_incast = argc == 5 && strcmp(argv[1], "incast") == 0;
    is_read = argc == 5 && strcmp(argv[2], "read") == 0;
    if (argc != 5 || (!is_incast && strcmp(argv[1], "beside") != 0) ||
        (!is_read && strcmp(argv[2], "write") != 0)) {
        fprintf(stderr, "usage: crowd incast|beside write|read NAMESPACE CPU\n");
        return 2;
    }
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    check(board != MAP_FAILED);
    process_count = 1 + (is_incast ? SENDERS : 1);
    for (unsigned i = 1; i < process_count; i++)
        start_sender(i - 1, argv[3], argv[4]);
    take_part(false, 0, is_incast ? SENDERS : 2);
    for (int status; wait(&status) > 0;)
        check(status == 0);
    if (is_incast)
        report_incast();
    return 0;
}
