/* The responder's way out: answers to READs and atomics, and then the acknowledgement. They leave
 * in PSN order, since a requester takes an overtaken answer for a lost one. */
#include "roce/internal.h"

static struct answer *answer_at(struct responder *responder, uint64_t index)
{
    return &responder->answers[index % MAX_RD_ATOMIC];
}

static void schedule(struct answer *answer, const struct roce_packet *packet)
{
    answer->pending = true;
    answer->begun = false;
    answer->psn = packet->psn;
    answer->address = packet->address;
    answer->rkey = packet->rkey;
    answer->length = answer->is_atomic ? 0 : packet->length;
}

static enum outcome map_read(struct roce_qp *qp, const struct answer *answer, struct iovec *piece)
{
    uint8_t *bytes = NULL;
    enum outcome outcome =
        qp->device->map_remote(qp, opcode_table[IBV_WR_RDMA_READ].remote_access, answer->rkey,
                               answer->address, answer->length, &bytes);
    *piece = (struct iovec){bytes, answer->length};
    return outcome;
}

static enum outcome run_atomic(struct roce_qp *qp, const struct roce_packet *packet,
                               uint64_t *original)
{
    struct roce_request request = {
        .opcode = wire_opcodes[packet->opcode].verb,
        .length = ATOMIC_SIZE,
        .rkey = packet->rkey,
        .address = packet->address,
        .compare = packet->compare,
        .swap_or_add = packet->swap_or_add,
    };
    return qp->device->run_atomic(qp, &request, original);
}

enum outcome responder_accept_fetch(struct roce_qp *qp, const struct roce_packet *packet)
{
    struct responder *responder = &qp->responder;
    struct answer answer = {.first_psn = packet->psn,
                            .msn = responder->msn + 1,
                            .is_atomic = packet_traits(packet) & HAS_ATOMIC_ETH};
    schedule(&answer, packet);
    uint64_t depth = min_u64(qp->path.max_dest_rd_atomic, MAX_RD_ATOMIC);
    if (responder->answer_count - responder->first_unsent >= depth ||
        answer.length > MAX_MESSAGE_SIZE)
        return OUTCOME_INVALID_REQUEST;

    struct iovec piece;
    enum outcome outcome =
        answer.is_atomic ? run_atomic(qp, packet, &answer.original) : map_read(qp, &answer, &piece);
    if (outcome != OUTCOME_DONE)
        return outcome;

    answer.psn_count = qp_packets_for(qp, answer.length);
    /* The requester has had the answer that this one replaces, so a repeat of it can go. */
    if (responder->answer_count - responder->first_pending == MAX_RD_ATOMIC)
        responder->first_pending++;
    *answer_at(responder, responder->answer_count++) = answer;
    responder->msn++;
    responder->expected_psn = psn_add(packet->psn, answer.psn_count);
    return OUTCOME_DONE;
}

static bool repeats(const struct roce_qp *qp, const struct roce_packet *packet,
                    const struct answer *answer)
{
    bool is_atomic = packet_traits(packet) & HAS_ATOMIC_ETH;
    uint32_t count = is_atomic ? 1 : qp_packets_for(qp, packet->length);
    return is_atomic == answer->is_atomic &&
           psn_distance(answer->first_psn, packet->psn) + count <= answer->psn_count;
}

/* A READ is read again, and an atomic gets the value that it found the first time. */
void responder_repeat_fetch(struct roce_qp *qp, const struct roce_packet *packet)
{
    struct responder *responder = &qp->responder;
    for (uint64_t age = 1; age <= min_u64(responder->answer_count, MAX_RD_ATOMIC); age++) {
        uint64_t index = responder->answer_count - age;
        if (repeats(qp, packet, answer_at(responder, index))) {
            qp->counters->responses_replayed++;
            schedule(answer_at(responder, index), packet);
            responder->first_pending = min_u64(responder->first_pending, index);
            return;
        }
    }
    qp->counters->dropped_stale++;
}

static bool send_atomic_answer(struct roce_qp *qp, struct roce_output *output,
                               struct answer *answer)
{
    struct roce_packet packet;
    qp_start_packet(qp, &packet, ROCE_ATOMIC_ACKNOWLEDGE, answer->psn);
    packet.syndrome = ACK_WITHOUT_CREDITS;
    packet.msn = answer->msn;
    packet.original = answer->original;
    answer->pending = !qp_emit(qp, output, &packet, NULL);
    return !answer->pending;
}

static unsigned read_response_operation(bool is_first, bool is_last)
{
    if (is_last)
        return is_first ? ROCE_READ_RESPONSE_ONLY : ROCE_READ_RESPONSE_LAST;
    return is_first ? ROCE_READ_RESPONSE_FIRST : ROCE_READ_RESPONSE_MIDDLE;
}

/* The region has gone since the READ was accepted. That ends the connection, unless this is a
 * repeat: the requester may have finished long ago, and the region was then free to go. */
static void give_up_read(struct roce_qp *qp, struct answer *answer, enum outcome outcome)
{
    struct responder *responder = &qp->responder;
    answer->pending = false;
    if (responder->first_pending < responder->first_unsent) {
        qp->counters->dropped_stale++;
        return;
    }
    responder->answer_count = responder->first_pending + 1;
    responder->expected_psn = answer->psn;
    responder->refusal = outcome;
    responder->reply = REPLY_REFUSAL;
}

/* The payload is always copied: its owner may be writing to it, which would break the ICRC. */
static bool send_read_answer(struct roce_qp *qp, struct roce_output *output, struct answer *answer)
{
    struct iovec piece;
    enum outcome outcome = map_read(qp, answer, &piece);
    if (outcome != OUTCOME_DONE)
        give_up_read(qp, answer, outcome);

    struct span payload = {&piece, 0};
    while (answer->pending) {
        bool is_last = answer->length <= qp_mtu(qp);
        struct roce_packet packet;
        qp_start_packet(qp, &packet, read_response_operation(!answer->begun, is_last), answer->psn);
        packet.syndrome = ACK_WITHOUT_CREDITS;
        packet.msn = answer->msn;
        packet.payload_length = is_last ? answer->length : qp_mtu(qp);
        if (!qp_emit(qp, output, &packet, &payload))
            return false;
        answer->begun = true;
        answer->pending = !is_last;
        answer->psn = psn_add(answer->psn, 1);
        answer->address += packet.payload_length;
        answer->length -= packet.payload_length;
    }
    return true;
}

static bool send_answers(struct roce_qp *qp, struct roce_output *output)
{
    struct responder *responder = &qp->responder;
    while (responder->first_pending < responder->answer_count) {
        struct answer *answer = answer_at(responder, responder->first_pending);
        if (answer->pending && !(answer->is_atomic ? send_atomic_answer(qp, output, answer)
                                                   : send_read_answer(qp, output, answer)))
            return false;
        responder->first_pending++;
        responder->first_unsent = max_u64(responder->first_unsent, responder->first_pending);
    }
    return true;
}

static uint8_t refusal_syndrome(enum outcome outcome)
{
    switch (outcome_requester_status(outcome)) {
    case IBV_WC_REM_INV_REQ_ERR:
        return NAK_INVALID_REQUEST;
    case IBV_WC_REM_ACCESS_ERR:
        return NAK_ACCESS_ERROR;
    default:
        return NAK_OPERATIONAL_ERROR;
    }
}

static uint8_t reply_syndrome(const struct roce_qp *qp)
{
    switch (qp->responder.reply) {
    case REPLY_SEQUENCE_NAK:
        return NAK_SEQUENCE;
    case REPLY_RNR_NAK:
        return SYNDROME_RNR | (qp->min_rnr_timer & SYNDROME_DETAIL);
    case REPLY_REFUSAL:
        return refusal_syndrome(qp->responder.refusal);
    default:
        return ACK_WITHOUT_CREDITS;
    }
}

/* An ACK names the last packet that was taken, and a NAK the one that was not. */
static void send_reply(struct roce_qp *qp, struct roce_output *output)
{
    struct responder *responder = &qp->responder;
    enum reply reply = responder->reply;
    struct roce_packet packet;
    qp_start_packet(qp, &packet, ROCE_ACKNOWLEDGE,
                    psn_add(responder->expected_psn, reply <= REPLY_PRESSING_ACK ? PSN_MASK : 0));
    packet.syndrome = reply_syndrome(qp);
    packet.msn = responder->msn;
    if (!qp_emit(qp, output, &packet, NULL))
        return;

    responder->reply = REPLY_NONE;
    responder->unacknowledged = 0;
    qp->counters->sequence_naks_sent += reply == REPLY_SEQUENCE_NAK;
    qp->counters->rnr_naks_sent += reply == REPLY_RNR_NAK;
    if (reply == REPLY_REFUSAL) {
        qp->counters->error_naks_sent++;
        responder_fail(qp, responder->refusal);
    }
}

static void send_cnp(struct roce_qp *qp, struct roce_output *output)
{
    struct roce_packet packet;
    qp_start_packet(qp, &packet, 0, 0);
    packet.opcode = ROCE_CNP;
    packet.backward_congestion = true;
    if (qp_emit(qp, output, &packet, NULL)) {
        qp->responder.owes_cnp = false;
        qp->counters->cnps_sent++;
    }
}

void responder_transmit(struct roce_qp *qp, struct roce_output *output, enum ack_policy policy)
{
    struct responder *responder = &qp->responder;
    if (unlikely(responder->owes_cnp))
        send_cnp(qp, output);
    if (responder->first_pending < responder->answer_count) {
        if (!send_answers(qp, output))
            return;
        policy = ACK_NOW;
    }
    if (responder->reply >= (policy == ACK_NOW ? REPLY_ACK : REPLY_PRESSING_ACK))
        send_reply(qp, output);
}
