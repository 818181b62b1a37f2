#include "local/relay_client.h"

#include "base/options.h"
#include "core/monitor.h"

#include <string.h>

static void end_turn(struct relay_client *relay)
{
    if (relay->turn_of)
        atomic_compare_exchange_strong(&relay->qp->relay_holder, &relay->turn_of, 0);
    relay->turn_of = 0;
}

static bool holder_is_dead(uint32_t qpn)
{
    struct peer *peer = peer_get(qpn >> QPN_BLOCK_BITS);
    if (peer)
        peer_put(peer);
    return !peer;
}

static bool take_turn(struct relay_client *relay, const struct qp *qp)
{
    uint32_t holder = atomic_load(&relay->qp->relay_holder);
    if (holder != qp->ibv.qp_num &&
        ((holder && !holder_is_dead(holder)) ||
         !atomic_compare_exchange_strong(&relay->qp->relay_holder, &holder, qp->ibv.qp_num)))
        return false;
    relay->turn_of = qp->ibv.qp_num;
    relay->sequence = load_relaxed(&relay->area->submitted);
    return true;
}

void relay_client_close(struct relay_client *relay)
{
    if (relay->area) {
        if (relay->count)
            atomic_store(&relay->area->collected, relay->sequence);
        end_turn(relay);
        pages_unmap(relay->area, sizeof(*relay->area));
        if (gate_incarnation(atomic_load(&relay->qp->gate)) != relay->incarnation)
            relay_area_free(&relay->peer->segment, relay->incarnation);
        peer_put(relay->peer);
    }
    *relay = (struct relay_client){0};
}

static bool is_open_to(const struct relay_client *relay, const struct target *target)
{
    return relay->area && relay->peer == target->peer && relay->incarnation == target->incarnation;
}

static bool open_area(struct relay_client *relay, const struct target *target)
{
    relay_client_close(relay);
    relay->area = relay_area_map(&target->peer->segment, target->incarnation);
    if (!relay->area)
        return false;
    relay->peer = peer_hold(target->peer);
    relay->qp = target->qp;
    relay->incarnation = target->incarnation;
    relay->sequence = load_relaxed(&relay->area->submitted);
    return true;
}

/* The part of a request that a record holds, when `used` bytes of the area are taken. Both
 * submitting and collecting work it out, since the records themselves are the owner's to spoil. */
static uint32_t part_length(uint64_t message_length, uint32_t offset, uint32_t used)
{
    return (uint32_t)min_u64(message_length - offset, RELAY_DATA_SIZE - used);
}

static uint32_t after_part(uint32_t used, uint32_t length)
{
    return (uint32_t)align_up(used + length, CACHE_LINE);
}

static void describe(struct relay_record *record, const struct ibv_send_wr *wr)
{
    unsigned traits = opcode_table[wr->opcode].traits;
    record->opcode = wr->opcode;
    record->solicited = (wr->send_flags & IBV_SEND_SOLICITED) != 0;
    record->immediate =
        traits & (OP_HAS_IMMEDIATE | OP_INVALIDATES | OP_IS_FLUSH) ? wr->imm_data : 0;
    record->iova = traits & OP_NAMES_REGION ? request_remote_address(wr) : 0;
    record->rkey = traits & OP_NAMES_REGION ? request_rkey(wr) : 0;
    record->compare_or_add = traits & OP_IS_ATOMIC ? wr->wr.atomic.compare_add : 0;
    record->swap = traits & (OP_IS_ATOMIC | OP_IS_FLUSH) ? wr->wr.atomic.swap : 0;
}

/* A forwarded request is in no queue, and goes alone. */
static const struct ibv_send_wr *request_at(const struct attempt *attempt, uint32_t place)
{
    const struct send_queue *sends = &attempt->qp->sends;
    return attempt_is_forwarded(attempt) ? attempt->wr
                                         : send_queue_at(sends, sends->finished + place);
}

static void fill_batch(struct relay_client *relay, struct attempt *attempt)
{
    struct gather *gather = &attempt->gather;
    uint32_t offset = relay->offset;
    uint32_t most = relay->turn_of ? 1 : RELAY_RECORDS;
    for (uint32_t used = 0; relay->count < most && used < RELAY_DATA_SIZE; offset = 0) {
        const struct ibv_send_wr *wr = request_at(attempt, relay->count);
        if (!wr || (relay->count && wr->send_flags & IBV_SEND_FENCE))
            break;
        /* A request that is wrong fails when it has become the oldest. */
        if (!attempt_gather(attempt, wr) ||
            !target_takes_length(attempt->connection, gather->length))
            break;
        struct relay_record *record = &relay->area->records[relay->count++];
        uint32_t length = part_length(gather->length, offset, used);
        describe(record, wr);
        record->message_length = (uint32_t)gather->length;
        record->offset = offset;
        record->length = length;
        record->data_offset = used;
        if (opcode_table[wr->opcode].traits & OP_CARRIES_DATA)
            span_read(&(struct span){gather->pieces, offset}, relay->area->data + used, length);
        else if (options_get()->under_valgrind) /* Or it judges the answer by what was here. */
            memset(relay->area->data + used, 0, length);
        used = after_part(used, length);
    }
}

/* Nothing more will come of the batch, and what is left of its message starts over. */
static enum verdict give_up(struct relay_client *relay, enum verdict verdict)
{
    relay_client_close(relay);
    return verdict == VERDICT_DONE ? VERDICT_UNANSWERED : verdict;
}

enum verdict relay_submit(struct relay_client *relay, struct attempt *attempt)
{
    struct target *target = attempt->target;
    enum verdict verdict = attempt_connect(attempt, 0);
    if (verdict != VERDICT_DONE || (relay->offset && !is_open_to(relay, target)))
        return give_up(relay, verdict);
    store_release(&target->qp->relay_wanted, target->incarnation);
    attempt_leave(attempt);
    if (!is_open_to(relay, target) && !open_area(relay, target)) {
        attempt->status = IBV_WC_GENERAL_ERR;
        return VERDICT_FAILED;
    }
    /* An earlier requester, or we before a reset, may have left a batch there. */
    bool has_turn = target->type != QPT_XRC_DOOR || take_turn(relay, attempt->qp);
    if (!has_turn || load_acquire(&relay->area->served) != relay->sequence) {
        if (has_turn) /* It may have died before it told the owner. */
            target_send_mail(target, 0);
        if (!relay->offset)
            end_turn(relay);
        return VERDICT_BUSY;
    }

    fill_batch(relay, attempt);
    if (!relay->count)
        return VERDICT_FAILED;
    store_relaxed(&relay->area->count, relay->count);
    store_relaxed(&relay->area->requester_qpn, attempt->qp->ibv.qp_num);
    store_relaxed(&relay->area->receiver_qpn, xrc_receiver_qpn(attempt->qp));
    store_release(&relay->area->submitted, ++relay->sequence);
    target_send_mail(target, 0);
    return VERDICT_RELAY;
}

static void finish_oldest(struct relay_client *relay, struct attempt *attempt, uint64_t length)
{
    struct qp *qp = attempt->qp;
    relay->offset = 0;
    if (attempt_is_forwarded(attempt))
        return;
    attempt->connection->psn += packet_count(qp, length);
    monitor_count_local(qp, send_queue_next(&qp->sends), length);
    qp_finish_request(qp, send_queue_next(&qp->sends), (uint32_t)length);
}

/* False, with a status, if what was read cannot be stored any more. */
static bool take_results(struct relay_client *relay, struct attempt *attempt, uint32_t done)
{
    struct gather *gather = &attempt->gather;
    for (uint32_t used = 0; done; done--) {
        const struct ibv_send_wr *wr = request_at(attempt, 0);
        uint64_t message_length = request_length(wr);
        uint32_t length = part_length(message_length, relay->offset, used);
        if (opcode_table[wr->opcode].traits & OP_RETURNS_DATA) {
            if (!attempt_gather(attempt, wr))
                return false;
            span_write(&(struct span){gather->pieces, relay->offset}, relay->area->data + used,
                       length);
        }
        used = after_part(used, length);
        relay->offset += length;
        if (relay->offset == message_length)
            finish_oldest(relay, attempt, message_length);
    }
    return true;
}

static enum verdict take_refusal(struct relay_client *relay, struct attempt *attempt,
                                 enum outcome outcome)
{
    relay->offset = 0;
    attempt->refusal =
        outcome > OUTCOME_LATER && outcome < OUTCOME_COUNT ? outcome : OUTCOME_OPERATION_FAILED;
    if (outcome == OUTCOME_NOT_READY)
        return VERDICT_DONE; /* The next attempt finds that out for itself. */
    /* A door never breaks, and cannot break the connection for us. */
    if (attempt->target != attempt->connection &&
        target_admits(attempt->connection, attempt->qp, attempt->qp->attributes.dest_qp_num, 0))
        target_report_fault(attempt->connection, outcome);
    enum verdict verdict = attempt_take_refusal(attempt, attempt->refusal);
    if (verdict == VERDICT_DONE)
        finish_oldest(relay, attempt, request_length(send_queue_next(&attempt->qp->sends)));
    return verdict;
}

enum verdict relay_collect(struct relay_client *relay, struct attempt *attempt)
{
    struct relay_area *area = relay->area;
    /* The owner gives its result before it shuts the gate, so the gate is read first. */
    bool is_answered = target_admits(attempt->target, attempt->qp, attempt->target->qpn, 0) &&
                       is_open_to(relay, attempt->target);
    if (load_acquire(&area->served) != relay->sequence)
        return is_answered ? VERDICT_RELAY : give_up(relay, VERDICT_UNANSWERED);

    attempt_leave(attempt);
    uint32_t count = relay->count;
    uint32_t done = (uint32_t)min_u64(load_relaxed(&area->done), count);
    enum outcome outcome = load_relaxed(&area->outcome);
    relay->count = 0;
    bool stored = take_results(relay, attempt, done);
    store_release(&area->collected, relay->sequence);
    if (!stored)
        return VERDICT_FAILED;
    enum verdict verdict = done < count ? take_refusal(relay, attempt, outcome) : VERDICT_DONE;
    if (!relay->offset)
        end_turn(relay);
    /* Leaving this visit will record the new PSN. */
    if (!attempt_is_forwarded(attempt))
        target_admits(attempt->connection, attempt->qp, attempt->qp->attributes.dest_qp_num, 0);
    return verdict;
}
