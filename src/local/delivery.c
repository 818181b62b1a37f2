#include "local/delivery.h"

#include "base/direct_io.h"

enum method {
    METHOD_DIRECT,
    METHOD_CARRY, /* In the arrival, for the owner to place. */
    METHOD_SPILL, /* Likewise, but in the spill area. */
    METHOD_REFUSE,
    METHOD_RELAY,
    METHOD_LATER,
};

struct plan {
    uint32_t position;
    enum outcome outcome;
    struct scatter scatter;
};

enum verdict delivery_not_ready(struct attempt *attempt, uint32_t position)
{
    struct target *target = attempt->target;
    uint32_t successor = load_acquire(&target->ring.shared->successor);
    if (successor) {
        if (ring_open(&target->ring, &target->peer->segment, successor))
            target->unplaced_from = target->unplaced_to;
        return VERDICT_BUSY;
    }
    if (qp_is_reliable(attempt->qp))
        return VERDICT_NOT_READY;
    /* Memory has no wire to pace a sender, so it gives a receiver that has fallen behind one chance
     * to catch up. A queue that has never had a message is not behind. */
    _Atomic uint32_t *gave_up_at = &target->ring.shared->gave_up_at;
    if (attempt->is_last_try)
        store_relaxed(gave_up_at, position);
    if (load_relaxed(gave_up_at) != position)
        return VERDICT_NOT_READY;
    attempt->qp->shown->counters.roce.dropped_no_receive++;
    if (checking)
        explain_drop_for_no_receive(attempt->qp, attempt->wr);
    return VERDICT_DONE;
}

static bool is_unplaced(const struct ring *ring, uint32_t position)
{
    return load_acquire(&ring_arrival(ring, position)->unplaced) == position + 1;
}

/* Whether a payload that still waits would later land on top of these bytes. */
static bool overlaps_unplaced(struct target *target, uint64_t address, uint64_t length)
{
    const struct ring *ring = &target->ring;
    if (target->unplaced_to - target->unplaced_from > ring->mask)
        target->unplaced_from = target->unplaced_to - ring->mask - 1;
    while (target->unplaced_from != target->unplaced_to &&
           !is_unplaced(ring, target->unplaced_from))
        target->unplaced_from++;
    for (uint32_t position = target->unplaced_from; position != target->unplaced_to; position++) {
        if (!is_unplaced(ring, position))
            continue;
        if (target->has_spilled)
            return true;
        struct scatter scatter;
        ring_read(ring, position, GRH_SIZE + MAX_MTU_BYTES, &scatter);
        for (const struct ibv_sge *sge = scatter.sges; sge < scatter.sges + scatter.count; sge++)
            if (sge->addr < address + length && address < sge->addr + sge->length)
                return true;
    }
    return false;
}

static enum sight see_buffer(struct target *target, const struct ibv_sge *sge)
{
    enum sight sight = target_see_region(target, sge->lkey);
    if (sight == SIGHT_CLEAR && !region_allows(&target->region.facts, target->ring.pd, 0,
                                               IBV_ACCESS_LOCAL_WRITE, sge->addr, sge->length))
        return SIGHT_NO_SUCH_KEY;
    return sight;
}

static enum method choose_method(struct attempt *attempt, struct plan *plan)
{
    struct target *target = attempt->target;
    struct scatter *scatter = &plan->scatter;
    plan->outcome = ring_read(&target->ring, plan->position, attempt->gather.length, scatter);
    if (plan->outcome != OUTCOME_DONE)
        return METHOD_REFUSE;

    bool in_reach = true;
    bool must_wait = false;
    for (const struct ibv_sge *sge = scatter->sges; sge < scatter->sges + scatter->count; sge++) {
        enum sight sight = see_buffer(target, sge);
        in_reach &= sight != SIGHT_HIDDEN;
        if (sight == SIGHT_HIDDEN)
            continue;
        if (sight != SIGHT_CLEAR) {
            plan->outcome = OUTCOME_RECEIVE_BROKEN;
            return sight == SIGHT_CHANGING ? METHOD_LATER : METHOD_REFUSE;
        }
        if (scatter->count == 1 && sge->length <= ARRIVAL_PAYLOAD_SIZE &&
            target->region.facts.flags & REGION_DEFERRABLE &&
            !target_mapped(target, sge->addr, sge->length))
            return METHOD_CARRY;
        in_reach &= target_reaches(target, sge->addr, sge->length);
        must_wait |= overlaps_unplaced(target, region_address(&target->region.facts, sge->addr),
                                       sge->length);
    }
    if (in_reach && !must_wait)
        return METHOD_DIRECT;
    return attempt->qp->ibv.qp_type == IBV_QPT_UD ? METHOD_SPILL : METHOD_RELAY;
}

static enum transfer_result write_buffers(struct attempt *attempt, const struct scatter *scatter)
{
    struct span local = {attempt->gather.pieces, 0};
    enum transfer_result result = TRANSFER_DONE;
    for (unsigned i = 0; i < scatter->count && result == TRANSFER_DONE; i++) {
        const struct ibv_sge *sge = &scatter->sges[i];
        if (scatter->count > 1 && see_buffer(attempt->target, sge) != SIGHT_CLEAR)
            return TRANSFER_AGAIN;
        result = transfer(attempt->target, &local, sge->addr, sge->length,
                          i + 1 == scatter->count ? TRANSFER_WRITE : TRANSFER_WRITE_PART);
    }
    return result;
}

/* Tells whoever deregisters the seen region where to look for its payloads. */
static void mark_deferred(struct target *target)
{
    _Atomic uint32_t *into = &target->region.shared->deferred_into;
    uint32_t ours = target->cq_index + 1;
    uint32_t found = load_relaxed(into);
    if (found != ours && found != MANY_CQS &&
        (found || !atomic_compare_exchange_strong(into, &found, ours)))
        atomic_store(into, MANY_CQS);
}

static enum transfer_result leave_payload(struct attempt *attempt, const struct plan *plan,
                                          enum method method)
{
    struct target *target = attempt->target;
    struct segment *segment = &target->peer->segment;
    const struct gather *gather = &attempt->gather;
    struct shared_arrival *arrival = ring_arrival(&target->ring, plan->position);
    for (unsigned i = 0; i < plan->scatter.count; i++) {
        enum sight sight =
            method == METHOD_CARRY ? SIGHT_CLEAR : see_buffer(target, &plan->scatter.sges[i]);
        if (sight == SIGHT_CLEAR)
            mark_deferred(target);
        else if (sight != SIGHT_HIDDEN)
            return TRANSFER_AGAIN;
    }
    if (method == METHOD_CARRY)
        span_read(&(struct span){gather->pieces, 0}, arrival->payload, gather->length);
    else if (!direct_write_at(segment->fd, gather->pieces, gather->count,
                              ring_spill_offset(&target->ring, segment, plan->position),
                              gather->length))
        return TRANSFER_LOST;

    store_relaxed(&arrival->unplaced, plan->position + 1);
    if (target->unplaced_from == target->unplaced_to) {
        target->unplaced_from = plan->position;
        target->has_spilled = false;
    }
    target->has_spilled |= method == METHOD_SPILL;
    target->unplaced_to = plan->position + 1;
    target->news |= NEWS_DEFERRED;
    return TRANSFER_DONE;
}

static enum verdict carry_out(struct attempt *attempt, const struct plan *plan, enum method method,
                              struct arrival_facts facts)
{
    struct target *target = attempt->target;
    enum transfer_result result = TRANSFER_FAULT;
    if (method == METHOD_DIRECT) {
        result = write_buffers(attempt, &plan->scatter);
    } else if (method != METHOD_REFUSE) {
        result = leave_payload(attempt, plan, method);
        facts.flags |= method == METHOD_CARRY ? ARRIVAL_CARRIED : ARRIVAL_SPILLED;
    }
    if (result == TRANSFER_FAULT)
        facts.outcome = method == METHOD_REFUSE ? plan->outcome : OUTCOME_RECEIVE_BROKEN;
    facts.length = (uint32_t)attempt->gather.length;

    /* A fault comes first, so that a program that sees the completion finds the QP in error. */
    enum verdict verdict = attempt_conclude(attempt, result, facts.outcome);
    if (result == TRANSFER_DONE || result == TRANSFER_FAULT)
        target_publish(target, plan->position, attempt->qp, attempt->wr, facts);
    else
        target_abandon(target, plan->position);
    /* The owner may have flushed the queue without us. */
    if (result == TRANSFER_DONE && !guard_holds(&target->guard))
        return attempt_conclude(attempt, TRANSFER_LOST, OUTCOME_DONE);
    return verdict;
}

enum verdict delivery_run(struct attempt *attempt, struct arrival_facts facts)
{
    struct target *target = attempt->target;
    struct plan plan;
    enum method method = METHOD_LATER;
    do {
        if (!ring_find(&target->ring, &plan.position))
            return delivery_not_ready(attempt, plan.position);
        method = choose_method(attempt, &plan);
        if (method >= METHOD_RELAY)
            return method == METHOD_RELAY ? VERDICT_RELAY : VERDICT_BUSY;
    } while (!target_claim(target, plan.position));
    __builtin_prefetch(ring_receive(&target->ring, plan.position + 1));
    return carry_out(attempt, &plan, method, facts);
}
