/* One side of a benchmark: its threads, each with a CQ and some QPs, which are called lanes.
 *
 * Between team_start and team_stop a worker and its lanes belong to its thread, but for the atomic
 * fields. At other times all belongs to the main thread. */
#pragma once

#include "base/compiler.h"
#include "measure/bench/control.h"
#include "measure/bench/report.h"

#include <pthread.h>

enum {
    POLL_BATCH = 16,
    RECEIVE_BATCH = 16,
};

/* A signalled request, whose completion stands for all before it. */
struct mark {
    uint64_t posted; /* The lane's count, with this request. */
    uint64_t ticks;
};

struct CACHE_ALIGNED lane {
    struct ibv_qp *qp;
    uint64_t posted, completed, target;
    uint64_t unsignalled;
    uint64_t received;
    uint64_t receives_owed;
    struct mark *marks; /* A ring. */
    uint64_t marks_made, marks_passed;
    struct ibv_send_wr *requests; /* A chain, of which a shorter list is the tail. */
    struct lane *next_ready;
    bool is_ready;
    uint32_t inline_size;
    uint8_t *source, *sink;
    struct ibv_sge data, space;
    struct ibv_recv_wr receives[RECEIVE_BATCH]; /* A chain too. */
};

/* Sums over the turns that were timed, without the timer's own cost. */
struct cycle_sums {
    struct cycle_split ticks;
    uint64_t posted, completed;
};

struct CACHE_ALIGNED worker {
    struct team *team;
    struct ibv_cq *cq;
    struct ibv_comp_channel *channel;
    bool may_have_more; /* Completions for which no event will come. */
    struct lane *lanes;
    struct lane *ready; /* Those that may have room to post. */
    uint64_t outstanding;
    uint64_t completed;
    _Atomic uint64_t progress; /* A copy of `completed`, for the main thread. Relaxed. */
    pthread_t thread;

    /* Of the measured part of a round. */
    uint64_t measured;
    uint64_t began, ended;
    struct cycle_sums cycles;
    struct histogram latencies;
};

struct team {
    struct bench_plan plan;
    struct link *link;
    struct outcome *outcome;
    bool initiates, receives;
    uint64_t mark_mask;
    double timer_cost;
    struct buffer buffer;
    struct worker *workers;
    struct lane *lanes;
    struct team_address peer;

    /* Of this round. */
    uint64_t size;
    uint64_t signal;
    uint64_t warm_until;
    size_t started;
    _Atomic size_t busy;     /* Workers that have requests left. Each counts itself out, */
    int bell;                /* and then rings this eventfd, as it does after a failure. */
    _Atomic bool winding_up; /* Set by the main thread: finish what was posted. Relaxed. */
    _Atomic bool stopping;   /* The same: return at once. */
};

/* Registers its memory at once, as that is cheapest before there are threads. */
bool team_create(struct team *team, struct link *link, const struct bench_plan *plan);
/* Takes a zeroed team too. */
void team_destroy(struct team *team);
void team_describe(const struct team *team, struct team_address *address);
bool team_connect(struct team *team, const struct team_address *peer);

/* A round, in this order. Both sides reset before either starts. */
void team_reset(struct team *team, uint64_t size);
bool team_start(struct team *team);
uint64_t team_progress(const struct team *team);
/* Valid once none is busy, or after team_stop. */
struct team_work team_work(const struct team *team);
void team_stop(struct team *team);
/* Checks that the buffers and counts are what this many requests of the peer must leave. */
bool team_check(struct team *team, uint64_t peer_issued);
struct bench_result team_result(struct team *team);

/* In worker.c. */
void *worker_run(void *argument);
bool worker_post_receives(struct worker *worker, struct lane *lane);
/* One poll, for when the worker's thread has ended. */
bool worker_drain(struct worker *worker);

static inline size_t team_lane_count(const struct team *team)
{
    return team->plan.threads * team->plan.qps;
}

/* A lane has a source and then a sink of this size. */
static inline uint64_t team_stride(const struct team *team)
{
    return align_up(team->plan.largest_size, 4 * KIB);
}
