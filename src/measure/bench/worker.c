/* The loops that are measured. Reading the cycle counter costs as much as a fast request, so only
 * one turn in TIMED_EVERY is taken apart into post and poll; `timed` is a constant wherever it
 * matters. A function gives false after a failure, or when the team is stopping. */
#include "measure/bench/team.h"

#include "measure/stats/ticks.h"

#include <errno.h>
#include <sched.h>
#include <sys/eventfd.h>

enum {
    /* A prime, so as not to fall in step with depths and intervals. */
    TIMED_EVERY = 17,
    /* After this many, a peer that shares our processor gets its turn. */
    POLLS_PER_YIELD = 1 << 12,
    LOOKS_PER_YIELD = 1 << 16,
};

/* When to stop: after so many requests on each lane, or at this reading of the counter. */
struct limit {
    uint64_t count, deadline;
};

static COLD bool blame_call(const struct worker *worker, const char *call, int error)
{
    return fail_because("%s failed on %s: %s", call, link_device_name(worker->team->link),
                        strerror(error));
}

static COLD bool pause_spinning(const struct worker *worker)
{
    sched_yield();
    return !load_relaxed(&worker->team->stopping);
}

static bool is_over(const struct team *team, struct limit limit, uint64_t now)
{
    return now >= limit.deadline || load_relaxed(&team->winding_up) ||
           load_relaxed(&team->stopping) || interrupted();
}

static ALWAYS_INLINE double cost_of(const struct worker *worker, uint64_t start, uint64_t end,
                                    uint64_t readings)
{
    return (double)ticks_between(start, end) - (double)readings * worker->team->timer_cost;
}

bool worker_post_receives(struct worker *worker, struct lane *lane)
{
    while (lane->receives_owed) {
        uint64_t count = min_u64(lane->receives_owed, RECEIVE_BATCH);
        struct ibv_recv_wr *refused = NULL;
        int error = ibv_post_recv(lane->qp, &lane->receives[RECEIVE_BATCH - count], &refused);
        if (unlikely(error))
            return blame_call(worker, "ibv_post_recv", error);
        lane->receives_owed -= count;
    }
    return true;
}

static ALWAYS_INLINE void mark_request(const struct team *team, struct lane *lane,
                                       struct ibv_send_wr *request, uint64_t now)
{
    request->send_flags |= IBV_SEND_SIGNALED;
    lane->marks[lane->marks_made++ & team->mark_mask] = (struct mark){lane->posted, now};
    lane->unsignalled = 0;
}

static ALWAYS_INLINE bool post_list(struct worker *worker, struct lane *lane, uint64_t count,
                                    uint64_t now)
{
    const struct team *team = worker->team;
    struct ibv_send_wr *end = lane->requests + team->plan.post_list;
    for (struct ibv_send_wr *request = end - count; request < end; request++) {
        lane->posted++;
        request->send_flags &= ~(unsigned)IBV_SEND_SIGNALED;
        if (++lane->unsignalled >= team->signal)
            mark_request(team, lane, request, now);
    }
    /* Unsignalled requests hold their places, so they may neither come last nor fill the queue. */
    if (lane->unsignalled && (lane->posted == lane->target ||
                              lane->unsignalled + team->plan.post_list > team->plan.depth))
        mark_request(team, lane, end - 1, now);
    worker->outstanding += count;
    struct ibv_send_wr *refused = NULL;
    int error = ibv_post_send(lane->qp, end - count, &refused);
    return likely(!error) || blame_call(worker, "ibv_post_send", error);
}

static ALWAYS_INLINE void make_ready(struct worker *worker, struct lane *lane)
{
    if (!lane->is_ready) {
        lane->is_ready = true;
        lane->next_ready = worker->ready;
        worker->ready = lane;
    }
}

/* A stream passes the time of the poll, and has the latency of its signalled requests recorded. */
static ALWAYS_INLINE bool digest(struct worker *worker, const struct ibv_wc *completion,
                                 uint64_t now)
{
    struct lane *lane = (struct lane *)(uintptr_t)completion->wr_id;
    if (unlikely(completion->status != IBV_WC_SUCCESS)) {
        link_blame_status(worker->team->link, completion->status);
        return false;
    }
    if (is_receive(completion)) {
        lane->received++;
        return ++lane->receives_owed < RECEIVE_BATCH || worker_post_receives(worker, lane);
    }
    const struct mark *mark = &lane->marks[lane->marks_passed++ & worker->team->mark_mask];
    uint64_t retired = mark->posted - lane->completed;
    lane->completed = mark->posted;
    worker->outstanding -= retired;
    worker->completed += retired;
    store_relaxed(&worker->progress, worker->completed);
    if (now) {
        histogram_record(&worker->latencies, ticks_between(mark->ticks, now), 1);
        make_ready(worker, lane);
    }
    return true;
}

static bool await_event(struct worker *worker)
{
    struct ibv_cq *cq = NULL;
    void *context = NULL;
    for (;;) {
        if (load_relaxed(&worker->team->stopping))
            return false;
        if (ibv_get_cq_event(worker->channel, &cq, &context) == 0)
            break;
        if (errno != EINTR)
            return blame_call(worker, "ibv_get_cq_event", errno);
    }
    ibv_ack_cq_events(cq, 1);
    int error = ibv_req_notify_cq(cq, 0);
    return !error || blame_call(worker, "ibv_req_notify_cq", error);
}

/* Waits for completions and digests them. If `now` is not NULL, it gets the time they came. */
static ALWAYS_INLINE bool reap(struct worker *worker, bool timed, uint64_t *now)
{
    struct ibv_wc completions[POLL_BATCH];
    uint64_t first = timed ? ticks_now() : 0;
    uint64_t last = first;
    uint64_t readings = 1;
    int found = 0;
    for (uint64_t attempt = 0; !found; attempt++) {
        bool sleeps = worker->channel && !worker->may_have_more;
        if (sleeps && !await_event(worker))
            return false;
        if (unlikely(attempt % POLLS_PER_YIELD == POLLS_PER_YIELD - 1) && !pause_spinning(worker))
            return false;
        if (timed && (attempt || sleeps)) {
            last = ticks_now();
            readings++;
        }
        found = ibv_poll_cq(worker->cq, POLL_BATCH, completions);
        worker->may_have_more = found == POLL_BATCH;
    }
    uint64_t end = timed || now ? ticks_now() : 0;
    if (timed) {
        worker->cycles.ticks.poll += cost_of(worker, first, end, readings);
        worker->cycles.ticks.last_poll += cost_of(worker, last, end, 1);
    }
    if (now)
        *now = end;
    for (int i = 0; i < found; i++) {
        if (!digest(worker, &completions[i], now ? end : 0))
            return false;
    }
    return likely(found > 0) || blame_call(worker, "ibv_poll_cq", EIO);
}

bool worker_drain(struct worker *worker)
{
    struct ibv_wc completion;
    int found = ibv_poll_cq(worker->cq, 1, &completion);
    return found == 0 ||
           (found > 0 ? digest(worker, &completion, 0) : blame_call(worker, "ibv_poll_cq", EIO));
}

/* ---- Bandwidth ---- */

static ALWAYS_INLINE bool fill_lanes(struct worker *worker, uint64_t now)
{
    const struct bench_plan *plan = &worker->team->plan;
    for (struct lane *lane = NULL; (lane = worker->ready); lane->is_ready = false) {
        worker->ready = lane->next_ready;
        for (uint64_t count = 0; (count = min_u64(plan->post_list, lane->target - lane->posted)) &&
                                 lane->posted - lane->completed + count <= plan->depth;) {
            if (!post_list(worker, lane, count, now))
                return false;
        }
    }
    return true;
}

/* Posts whatever fits, and then takes one batch of completions. */
static ALWAYS_INLINE bool take_turn(struct worker *worker, bool timed, uint64_t *now)
{
    uint64_t outstanding = worker->outstanding;
    uint64_t completed = worker->completed;
    uint64_t start = timed ? ticks_now() : *now;
    if (!fill_lanes(worker, start))
        return false;
    if (timed) {
        worker->cycles.ticks.post += cost_of(worker, start, ticks_now(), 1);
        worker->cycles.posted += worker->outstanding - outstanding;
    }
    if (worker->outstanding && !reap(worker, timed, now))
        return false;
    if (timed)
        worker->cycles.completed += worker->completed - completed;
    return true;
}

static void set_targets(struct worker *worker, uint64_t count)
{
    for (size_t i = 0; i < worker->team->plan.qps; i++) {
        struct lane *lane = &worker->lanes[i];
        lane->target = lane->posted + count;
        make_ready(worker, lane);
    }
}

/* A lane whose last requests are unsignalled needs one more, to learn of their completion. */
static void cut_targets(struct worker *worker)
{
    for (size_t i = 0; i < worker->team->plan.qps; i++) {
        struct lane *lane = &worker->lanes[i];
        lane->target = lane->posted + (lane->unsignalled != 0);
        make_ready(worker, lane);
    }
}

static bool stream(struct worker *worker, struct limit limit, uint64_t *measured)
{
    uint64_t completed = worker->completed;
    uint64_t now = ticks_now();
    bool good = true;
    bool cut = false;
    set_targets(worker, limit.count);
    for (uint64_t turn = 0; good && (worker->ready || worker->outstanding); turn++) {
        good = turn % TIMED_EVERY ? take_turn(worker, false, &now) : take_turn(worker, true, &now);
        if (unlikely(!cut && is_over(worker->team, limit, now))) {
            cut = true;
            cut_targets(worker);
        }
    }
    *measured = worker->completed - completed;
    return good;
}

/* ---- Latency ---- */

/* A WRITE is noticed by its last byte, which holds its number. Zero is for none yet. */
static ALWAYS_INLINE uint8_t marker(uint64_t number)
{
    return (uint8_t)(number | 0x80);
}

static ALWAYS_INLINE bool await_arrival(struct worker *worker, struct lane *lane, uint64_t number)
{
    if (worker->team->receives) {
        while (lane->received < number) {
            if (!reap(worker, false, NULL))
                return false;
        }
        return true;
    }
    const uint8_t *last = lane->sink + worker->team->size - 1;
    for (uint64_t look = 1; __atomic_load_n(last, __ATOMIC_ACQUIRE) != marker(number); look++) {
        if (unlikely(look % LOOKS_PER_YIELD == 0) && !pause_spinning(worker))
            return false;
    }
    return true;
}

/* Posts one request, and waits for its completion. */
static ALWAYS_INLINE bool perform(struct worker *worker, struct lane *lane, bool timed)
{
    if (worker->team->plan.operation == OPERATION_WRITE)
        lane->source[worker->team->size - 1] = marker(lane->posted + 1);
    uint64_t start = timed ? ticks_now() : 0;
    if (!post_list(worker, lane, 1, 0))
        return false;
    if (timed)
        worker->cycles.ticks.post += cost_of(worker, start, ticks_now(), 1);
    if (lane->receives_owed && !worker_post_receives(worker, lane))
        return false;
    while (worker->outstanding) {
        if (!reap(worker, timed, NULL))
            return false;
    }
    return true;
}

static NOINLINE bool timed_round_trip(struct worker *worker, struct lane *lane)
{
    if (!perform(worker, lane, true))
        return false;
    if (plan_is_ping_pong(&worker->team->plan)) {
        uint64_t start = ticks_now();
        if (!await_arrival(worker, lane, lane->posted))
            return false;
        worker->cycles.ticks.wait += cost_of(worker, start, ticks_now(), 1);
    }
    worker->cycles.posted++;
    worker->cycles.completed++;
    return true;
}

static ALWAYS_INLINE bool sampled_round_trip(struct worker *worker, struct lane *lane,
                                             bool is_answered, uint64_t *end)
{
    uint64_t start = ticks_now();
    if (!perform(worker, lane, false) ||
        (is_answered && !await_arrival(worker, lane, lane->posted)))
        return false;
    *end = ticks_now();
    histogram_record(&worker->latencies, ticks_between(start, *end), 1);
    return true;
}

/* The lanes take turns, in the order in which the server expects them. The timed round trips are
 * extra ones, so that their readings spoil no sample. */
static bool sample_latency(struct worker *worker, struct limit limit, uint64_t *measured)
{
    const struct team *team = worker->team;
    const bool is_answered = plan_is_ping_pong(&team->plan);
    struct lane *const lanes_end = worker->lanes + team->plan.qps;
    uint64_t now = 0;
    *measured = 0;
    for (uint64_t turn = 0; turn < limit.count && !(turn && is_over(team, limit, now)); turn++) {
        for (struct lane *lane = worker->lanes; lane < lanes_end; lane++, ++*measured) {
            if (!sampled_round_trip(worker, lane, is_answered, &now))
                return false;
        }
        for (struct lane *lane = worker->lanes; turn % TIMED_EVERY == 0 && lane < lanes_end;
             lane++) {
            if (!timed_round_trip(worker, lane))
                return false;
        }
    }
    return true;
}

static void answer_pings(struct worker *worker)
{
    for (size_t i = 0;; i = i + 1 < worker->team->plan.qps ? i + 1 : 0) {
        struct lane *lane = &worker->lanes[i];
        if (!await_arrival(worker, lane, lane->posted + 1) || !perform(worker, lane, false))
            return;
    }
}

/* ---- A round ---- */

static bool initiate(struct worker *worker)
{
    const struct team *team = worker->team;
    const struct bench_plan *plan = &team->plan;
    bool (*run)(struct worker *, struct limit, uint64_t *) =
        plan->is_latency ? sample_latency : stream;
    const struct limit endless = {INT64_MAX, NEVER};
    uint64_t warmed = 0;
    if (plan->warmup && !run(worker, (struct limit){endless.count, team->warm_until}, &warmed))
        return false;
    if (warmed && is_over(team, endless, 0))
        return true;

    worker->cycles = (struct cycle_sums){0};
    memset(&worker->latencies, 0, sizeof(worker->latencies));
    /* The server of a duplex test keeps up the load for as long as the client measures. */
    struct limit limit = endless;
    if (!team->link->is_server && plan->count)
        limit.count = plan->count;
    else if (!team->link->is_server)
        limit.deadline = ticks_after(plan->duration);
    worker->began = ticks_now();
    bool good = run(worker, limit, &worker->measured);
    worker->ended = ticks_now();
    return good;
}

static void pin(const struct worker *worker)
{
    const struct team *team = worker->team;
    cpu_set_t allowed;
    if (!team->plan.pins || sched_getaffinity(0, sizeof(allowed), &allowed) != 0 ||
        (uint64_t)CPU_COUNT(&allowed) < 2 * team->plan.threads)
        return;
    size_t place = 2 * (size_t)(worker - team->workers) + team->link->is_server;
    size_t cpu = team->plan.first_cpu % CPU_SETSIZE;
    while (!CPU_ISSET(cpu, &allowed) || place--)
        cpu = (cpu + 1) % CPU_SETSIZE;
    CPU_ZERO(&allowed);
    CPU_SET(cpu, &allowed);
    sched_setaffinity(0, sizeof(allowed), &allowed);
}

void *worker_run(void *argument)
{
    struct worker *worker = argument;
    struct team *team = worker->team;
    outcome_adopt(team->outcome);
    pthread_setname_np(pthread_self(), "worker");
    pin(worker);
    bool good = true;
    if (team->initiates) {
        good = initiate(worker);
        atomic_fetch_sub(&team->busy, 1);
        eventfd_write(team->bell, 1);
    }
    if (!plan_is_ping_pong(&team->plan)) {
        while (good && team->receives && !load_relaxed(&team->stopping))
            good = reap(worker, false, NULL);
    } else if (!team->initiates) {
        answer_pings(worker);
    }
    if (outcome_failure())
        eventfd_write(team->bell, 1);
    return NULL;
}
