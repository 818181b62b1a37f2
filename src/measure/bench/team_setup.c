/* A team's queues and buffers. Its QPs take the path that rdma_cm found for the control link. */
#include "measure/bench/team.h"

#include "measure/stats/ticks.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum {
    LEAST_RECEIVES = 512,
};

static unsigned remote_access(const struct bench_plan *plan)
{
    static const unsigned needed[OPERATION_COUNT] = {
        [OPERATION_WRITE] = IBV_ACCESS_REMOTE_WRITE,
        [OPERATION_READ] = IBV_ACCESS_REMOTE_READ,
        [OPERATION_ATOMIC] = IBV_ACCESS_REMOTE_ATOMIC,
    };
    return needed[plan->operation];
}

/* Enough that a sender seldom finds none. */
static uint32_t receive_depth(const struct team *team)
{
    if (!team->receives)
        return 0;
    uint64_t wanted =
        team->plan.is_latency ? 2 * RECEIVE_BATCH : max_u64(LEAST_RECEIVES, 4 * team->plan.depth);
    return (uint32_t)min_u64(wanted, (uint64_t)team->link->device.max_qp_wr);
}

static bool create_qp(struct team *team, struct worker *worker, struct lane *lane)
{
    struct ibv_qp_init_attr attributes = {
        .send_cq = worker->cq,
        .recv_cq = worker->cq,
        .cap = {(uint32_t)team->plan.depth, receive_depth(team) ?: 1, 1, 1,
                (uint32_t)team->plan.inline_size},
        .qp_type = IBV_QPT_RC,
    };
    lane->inline_size = attributes.cap.max_inline_data;
    lane->qp = ibv_create_qp(team->link->pd, &attributes);
    return lane->qp || fail_because("cannot create a QP of depth %u and %u inline bytes on %s: %s",
                                    (unsigned)team->plan.depth, lane->inline_size,
                                    link_device_name(team->link), strerror(errno));
}

static bool create_lane(struct team *team, struct worker *worker, struct lane *lane)
{
    size_t offset = 2 * team_stride(team) * (size_t)(lane - team->lanes);
    lane->source = team->buffer.bytes + offset;
    lane->sink = lane->source + team_stride(team);
    lane->space = buffer_slice(&team->buffer, offset + team_stride(team), team->plan.largest_size);
    for (size_t i = 0; i < RECEIVE_BATCH; i++) {
        lane->receives[i] = (struct ibv_recv_wr){
            .wr_id = (uintptr_t)lane,
            .next = i + 1 < RECEIVE_BATCH ? &lane->receives[i + 1] : NULL,
            .sg_list = &lane->space,
            .num_sge = 1,
        };
    }
    return (lane->marks = memory_allocate(team->mark_mask + 1, sizeof(*lane->marks))) &&
           (lane->requests = memory_allocate(team->plan.post_list, sizeof(*lane->requests))) &&
           create_qp(team, worker, lane);
}

static bool create_worker(struct team *team, size_t index)
{
    struct worker *worker = &team->workers[index];
    struct ibv_context *context = team->link->id->verbs;
    worker->team = team;
    worker->lanes = &team->lanes[index * team->plan.qps];
    int entries = (int)(team->plan.qps * (team->plan.depth + receive_depth(team)));
    int vector = context->num_comp_vectors > 0 ? (int)index % context->num_comp_vectors : 0;
    if ((team->plan.events && !(worker->channel = ibv_create_comp_channel(context))) ||
        !(worker->cq = ibv_create_cq(context, entries, NULL, worker->channel, vector)) ||
        (worker->channel && (errno = ibv_req_notify_cq(worker->cq, 0))))
        return fail_because("cannot create a CQ of %d entries on %s: %s", entries,
                            link_device_name(team->link), strerror(errno));
    for (size_t i = 0; i < team->plan.qps; i++) {
        if (!create_lane(team, worker, &worker->lanes[i]))
            return false;
    }
    return true;
}

bool team_create(struct team *team, struct link *link, const struct bench_plan *plan)
{
    bool is_target = link->is_server || plan->duplex || plan_is_ping_pong(plan);
    *team = (struct team){
        .plan = *plan,
        .link = link,
        .outcome = outcome_current(),
        .initiates = !link->is_server || plan->duplex,
        .receives = is_target && plan_uses_receives(plan),
        .mark_mask = next_power_of_two(plan->depth) - 1,
        .timer_cost = ticks_timer_cost(),
        .bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
    };
    if (team->bell < 0)
        return fail_because("cannot create an eventfd: %s", strerror(errno));
    link->sidelines[link->sideline_count++] = (struct sideline){.descriptor = team->bell};
    if (plan->operation == OPERATION_ATOMIC && link->device.atomic_cap == IBV_ATOMIC_NONE)
        return fail_because("%s has no atomic operations", link_device_name(link));
    if (!buffer_create(&team->buffer, link->pd, 2 * team_stride(team) * team_lane_count(team),
                       IBV_ACCESS_LOCAL_WRITE | remote_access(plan)) ||
        !(team->lanes = memory_allocate(team_lane_count(team), sizeof(*team->lanes))) ||
        !(team->workers = memory_allocate(plan->threads, sizeof(*team->workers))))
        return false;
    for (size_t i = 0; i < plan->threads; i++) {
        if (!create_worker(team, i))
            return false;
    }
    return true;
}

void team_destroy(struct team *team)
{
    if (!team->link)
        return;
    team_stop(team);
    for (size_t i = 0; team->lanes && i < team_lane_count(team); i++) {
        if (team->lanes[i].qp)
            ibv_destroy_qp(team->lanes[i].qp);
        free(team->lanes[i].marks);
        free(team->lanes[i].requests);
    }
    for (size_t i = 0; team->workers && i < team->plan.threads; i++) {
        if (team->workers[i].cq)
            ibv_destroy_cq(team->workers[i].cq);
        if (team->workers[i].channel)
            ibv_destroy_comp_channel(team->workers[i].channel);
    }
    free(team->lanes);
    free(team->workers);
    buffer_destroy(&team->buffer);
    if (team->bell >= 0) {
        team->link->sideline_count--;
        close(team->bell);
    }
}

void team_describe(const struct team *team, struct team_address *address)
{
    address->buffer = (uintptr_t)team->buffer.bytes;
    address->key = team->buffer.mr->rkey;
    for (size_t i = 0; i < team_lane_count(team); i++)
        address->qp_numbers[i] = team->lanes[i].qp->qp_num;
}

static int connect_qp(struct ibv_qp *qp, struct ibv_qp_attr attributes, uint32_t peer)
{
    static const struct {
        enum ibv_qp_state state;
        int mask;
    } steps[] = {
        {IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS},
        {IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                          IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER},
        {IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                          IBV_QP_MAX_QP_RD_ATOMIC},
    };
    /* Each side's first sequence number is its QP number, which both know. */
    attributes.dest_qp_num = attributes.rq_psn = peer;
    attributes.sq_psn = qp->qp_num;
    int error = 0;
    for (size_t i = 0; i < ARRAY_SIZE(steps) && !error; i++) {
        attributes.qp_state = steps[i].state;
        error = ibv_modify_qp(qp, &attributes, IBV_QP_STATE | steps[i].mask);
    }
    return error;
}

bool team_connect(struct team *team, const struct team_address *peer)
{
    team->peer = *peer;
    struct ibv_qp_attr path = {0};
    struct ibv_qp_init_attr unused;
    int error =
        ibv_query_qp(team->link->id->qp, &path,
                     IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_AV | IBV_QP_PATH_MTU |
                         IBV_QP_TIMEOUT | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_MAX_DEST_RD_ATOMIC,
                     &unused);
    path.qp_access_flags = remote_access(&team->plan);
    path.min_rnr_timer = SHORTEST_RNR_TIMER;
    path.retry_cnt = path.rnr_retry = LINK_RETRIES;
    for (size_t i = 0; i < team_lane_count(team) && !error; i++) {
        struct lane *lane = &team->lanes[i];
        error = connect_qp(lane->qp, path, (uint32_t)peer->qp_numbers[i]);
        lane->receives_owed = receive_depth(team);
        if (!error && !worker_post_receives(&team->workers[i / team->plan.qps], lane))
            return false;
    }
    return !error || fail_because("cannot connect a QP on %s: %s", link_device_name(team->link),
                                  strerror(error));
}
