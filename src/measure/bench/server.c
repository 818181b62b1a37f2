#include "measure/bench/session.h"

#include "base/clock.h"
#include "measure/bench/team.h"

#include <inttypes.h>

struct session {
    struct control control;
    struct team team;
    uint64_t rounds, requests;
};

static bool agree_on_plan(struct session *session)
{
    struct control_message message;
    if (!control_receive(&session->control, CONTROL_PLAN, &message))
        return false;
    const char *objection = plan_objection(&message.plan);
    if (objection)
        return fail_because("%s", objection);
    if (!team_create(&session->team, session->control.link, &message.plan) ||
        !team_connect(&session->team, &message.address))
        return false;
    team_describe(&session->team, &message.address);
    return control_send(&session->control, &message);
}

static bool await_client(struct session *session)
{
    struct control *control = &session->control;
    while (!control->has_message && !outcome_failure()) {
        if (!control_wait(control, clock_now() + control->link->timeout) ||
            !link_probe(control->link))
            return false;
    }
    return !outcome_failure();
}

static bool wind_up(struct session *session)
{
    store_relaxed(&session->team.winding_up, true);
    while (atomic_load(&session->team.busy) && !outcome_failure()) {
        if (!control_wait(&session->control, NEVER))
            return false;
    }
    team_stop(&session->team);
    return !outcome_failure();
}

static bool serve_round(struct session *session)
{
    struct team *team = &session->team;
    struct control *control = &session->control;
    struct control_message message;
    if (!control_receive(control, CONTROL_START, &message))
        return false;
    if (message.size == 0 || message.size > team->plan.largest_size)
        return fail_because("a size of %" PRIu64 " is not in the plan", message.size);
    team_reset(team, message.size);
    if (!team_start(team) || !control_send(control, &message) || !await_client(session) ||
        !control_receive(control, CONTROL_DONE, &message) || !wind_up(session) ||
        !team_check(team, message.work.issued))
        return false;
    session->rounds++;
    session->requests += message.work.issued;
    message.work = team_work(team);
    return control_send(control, &message);
}

static void tell_failure(struct control *control)
{
    struct control_message message = {.kind = CONTROL_FAILED};
    snprintf(message.failure, sizeof(message.failure), "%s", outcome_failure());
    control_send(control, &message);
}

static void serve(struct tool_service *service, struct link *link, char note[SESSION_NOTE_MAX])
{
    (void)service;
    struct session session = {0};
    if (control_open(&session.control, link) && link_accept(link, NULL, 0)) {
        for (bool going = agree_on_plan(&session); going;)
            going = serve_round(&session);
        team_stop(&session.team);
        if (outcome_failure() && !link->closed)
            tell_failure(&session.control);
    }
    snprintf(note, SESSION_NOTE_MAX, "%" PRIu64 " requests in %" PRIu64 " rounds", session.requests,
             session.rounds);
    control_close(&session.control);
    team_destroy(&session.team);
}

struct tool_service bench_service_make(void)
{
    return (struct tool_service){TOOL_BENCH, "bench", .exclusive = true, .serve = serve};
}
