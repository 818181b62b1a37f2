#include "local/relay_server.h"

#include "base/direct_io.h"
#include "base/weak_order.h"
#include "core/harvest.h"
#include "core/responder.h"
#include "core/window.h"
#include "roce/span.h"
#include "rules/request.h"

#include <string.h>

#define DOOR_RETRY (100 * MILLISECOND) /* A door never breaks. */

static bool is_door(const struct qp *qp)
{
    return qp->ibv.qp_type == QPT_XRC_DOOR;
}

/* The kernel copies, as the program may have unmapped the memory behind our back. */
static bool copy_in(const struct relay_server *relay, const struct relay_record *record,
                    const struct iovec *buffers)
{
    struct iovec parts[MAX_SGE + 1];
    struct span span = {buffers, record->offset};
    unsigned count = 0;
    for (size_t left = record->length; left; count++) {
        parts[count].iov_len = left;
        parts[count].iov_base = span_take(&span, &parts[count].iov_len);
        left -= parts[count].iov_len;
    }
    if (!count)
        return true;
    struct iovec *last = &parts[count - 1];
    size_t tail = message_tail((uintptr_t)last->iov_base + last->iov_len, last->iov_len);
    last->iov_len -= tail;
    parts[count++] = (struct iovec){(char *)last->iov_base + last->iov_len, tail};
    uint64_t data = relay_area_offset(relay->incarnation) + offsetof(struct relay_area, data);
    data += record->data_offset;
    if (STORES_KEEP_ORDER)
        return direct_read_at(home.fd, parts, count, data, record->length);
    size_t body = record->length - tail;
    if (body && !direct_read_at(home.fd, parts, count - 1, data, body))
        return false;
    full_barrier();
    return direct_read_at(home.fd, &parts[count - 1], 1, data + body, tail);
}

static bool copy_out(const struct relay_server *relay, const struct relay_record *record,
                     char *bytes)
{
    uint64_t data = relay_area_offset(relay->incarnation) + offsetof(struct relay_area, data);
    return !record->length ||
           direct_write_at(home.fd, &(struct iovec){bytes + record->offset, record->length}, 1,
                           data + record->data_offset, record->length);
}

static enum outcome complete(const struct relay_server *relay, struct qp *qp,
                             const struct relay_record *record, enum outcome outcome)
{
    struct arrival_facts facts = {.length = record->message_length,
                                  .immediate = record->immediate,
                                  .source_qpn = load_relaxed(&relay->area->receiver_qpn),
                                  .opcode = record->opcode,
                                  .outcome = outcome};
    responder_complete(qp, &facts, record->solicited);
    return facts.outcome;
}

static bool is_last_part(const struct relay_record *record)
{
    return record->offset + record->length == record->message_length;
}

static enum outcome claim(struct qp *qp, const struct relay_record *record)
{
    if (record->offset)
        return qp->has_claim ? OUTCOME_DONE : OUTCOME_INVALID_REQUEST;
    responder_release(qp);
    return responder_claim(qp) ? OUTCOME_DONE : OUTCOME_NOT_READY;
}

static enum outcome serve_send(struct relay_server *relay, struct qp *qp,
                               const struct relay_record *record)
{
    bool invalidates = opcode_table[record->opcode].traits & OP_INVALIDATES;
    if (invalidates && !window_may_invalidate(qp, record->immediate))
        return OUTCOME_ACCESS_ERROR;
    enum outcome outcome = claim(qp, record);
    if (outcome != OUTCOME_DONE)
        return outcome;
    struct iovec buffers[MAX_SGE];
    unsigned count = 0;
    outcome = responder_map_receive(qp, record->message_length, buffers, &count);
    if (outcome == OUTCOME_DONE && !copy_in(relay, record, buffers))
        outcome = OUTCOME_RECEIVE_BROKEN;
    if (outcome == OUTCOME_DONE && invalidates && is_last_part(record) &&
        !window_invalidate(qp, record->immediate))
        return OUTCOME_ACCESS_ERROR;
    if (outcome != OUTCOME_DONE || is_last_part(record))
        return complete(relay, qp, record, outcome);
    return outcome;
}

static enum outcome serve_region(struct relay_server *relay, struct qp *qp,
                                 const struct relay_record *record)
{
    const struct opcode_info *info = &opcode_table[record->opcode];
    struct iovec bytes = {NULL, record->message_length};
    enum outcome outcome = responder_map(qp, info->remote_access, record->rkey, record->iova,
                                         record->message_length, &bytes.iov_base);
    if (outcome == OUTCOME_DONE && info->traits & OP_TAKES_RECEIVE)
        outcome = claim(qp, record);
    if (outcome != OUTCOME_DONE)
        return outcome;
    uint64_t iova = record->iova + record->offset;
    if (!(info->traits & OP_RETURNS_DATA
              ? import_pull(record->rkey, iova, record->length) &&
                    copy_out(relay, record, bytes.iov_base)
              : copy_in(relay, record, &bytes) && import_push(record->rkey, iova, record->length)))
        return OUTCOME_ACCESS_ERROR;
    if (info->traits & OP_TAKES_RECEIVE && is_last_part(record))
        complete(relay, qp, record, OUTCOME_DONE);
    return OUTCOME_DONE;
}

static enum outcome serve_word(struct relay_server *relay, struct qp *qp,
                               const struct relay_record *record)
{
    if (record->length != ATOMIC_SIZE)
        return OUTCOME_INVALID_REQUEST;
    uint64_t original = 0;
    if (!(opcode_table[record->opcode].traits & OP_IS_ATOMIC)) {
        memcpy(&original, relay->area->data + record->data_offset, ATOMIC_SIZE);
        return responder_write_word(qp, record->rkey, record->iova, original);
    }
    enum outcome outcome = responder_run_atomic(qp, record->opcode, record->rkey, record->iova,
                                                record->compare_or_add, record->swap, &original);
    memcpy(relay->area->data + record->data_offset, &original, ATOMIC_SIZE);
    return outcome;
}

static enum outcome serve_record(struct relay_server *relay, struct qp *qp,
                                 struct relay_record record)
{
    unsigned type_bit = is_door(qp) ? 1U << IBV_QPT_XRC_SEND : qp->sends.type_bit;
    if (record.opcode >= OPCODE_COUNT || !(opcode_table[record.opcode].qp_types & type_bit) ||
        !range_holds(0, record.message_length, record.offset, record.length) ||
        !range_holds(0, RELAY_DATA_SIZE, record.data_offset, record.length))
        return OUTCOME_INVALID_REQUEST;
    unsigned traits = opcode_table[record.opcode].traits;
    if (traits & OP_IS_LOCAL)
        return OUTCOME_INVALID_REQUEST;
    if (traits & OP_IS_FLUSH)
        return responder_flush(qp, record.immediate, record.rkey, record.iova, record.swap);
    if (traits & OP_IS_ONE_WORD)
        return serve_word(relay, qp, &record);
    return (traits & OP_NAMES_REGION ? serve_region : serve_send)(relay, qp, &record);
}

static void tell_requester(struct relay_server *relay, uint32_t qpn)
{
    if (!relay->requester || relay->requester_qpn != qpn) {
        if (relay->requester)
            peer_put(relay->requester);
        relay->requester_qpn = qpn;
        relay->requester = peer_get(qpn >> QPN_BLOCK_BITS);
        if (!relay->requester)
            return;
        segment_qp(&relay->requester->segment, qpn, &relay->requester_index);
    }
    struct segment *segment = &relay->requester->segment;
    segment_send_mail(segment, &segment->header->qp_mail, relay->requester_index);
}

/* Address space or mappings have run out. The requester must not wait for ever. */
static COLD void do_without_area(struct qp *qp)
{
    if (is_door(qp))
        service_arm(&qp->timer, clock_now() + DOOR_RETRY);
    else
        qp_enter_error(qp, OUTCOME_OPERATION_FAILED);
}

static bool has_batch(struct relay_server *relay, struct qp *qp)
{
    if (!relay->area) {
        relay->incarnation = gate_incarnation(qp->gate);
        if (load_acquire(&qp->shared->relay_wanted) != relay->incarnation ||
            qp->ibv.qp_type == IBV_QPT_UD)
            return false;
        relay->area = relay_area_map(&home, relay->incarnation);
        if (!relay->area)
            do_without_area(qp);
    }
    return relay->area && load_acquire(&relay->area->submitted) != relay->sequence;
}

/* Payloads that were sent earlier must not land on top of this batch. */
static void place_earlier_payloads(struct qp *qp)
{
    struct source *source = qp->receiver->source;
    cq_lock(source->cq);
    harvest(source, HARVEST_UNATTENDED);
    cq_unlock(source->cq);
}

void relay_serve(struct relay_server *relay, struct qp *qp)
{
    if (likely(!has_batch(relay, qp)))
        return;
    struct relay_area *area = relay->area;
    relay->sequence = load_acquire(&area->submitted);
    place_earlier_payloads(qp);

    uint32_t count = (uint32_t)min_u64(load_relaxed(&area->count), RELAY_RECORDS);
    uint32_t done = 0;
    enum outcome outcome = OUTCOME_DONE;
    while (done < count && (outcome = serve_record(relay, qp, area->records[done])) == OUTCOME_DONE)
        done++;
    store_relaxed(&area->done, done);
    store_relaxed(&area->outcome, outcome);
    uint32_t requester =
        is_door(qp) ? load_relaxed(&area->requester_qpn) : qp->attributes.dest_qp_num;
    store_release(&area->served, relay->sequence);
    tell_requester(relay, requester);
    if (outcome != OUTCOME_DONE)
        responder_release(qp);
    if (outcome_breaks_responder(outcome, qp->ibv.qp_type) && !is_door(qp))
        qp_enter_error(qp, outcome);
}

/* Then the requester frees the area, once it has read it. */
static bool result_is_awaited(const struct relay_server *relay)
{
    return relay->area && (int32_t)(relay->sequence - atomic_load(&relay->area->collected)) > 0 &&
           relay->requester && segment_is_alive(&relay->requester->segment);
}

void relay_server_close(struct relay_server *relay, const struct qp *qp)
{
    uint32_t incarnation = atomic_exchange(&qp->shared->relay_wanted, 0);
    if (incarnation == qp->receiver->incarnation && !result_is_awaited(relay))
        relay_area_free(&home, incarnation);
    if (relay->area)
        pages_unmap(relay->area, sizeof(*relay->area));
    if (relay->requester)
        peer_put(relay->requester);
}
