#include "core/responder.h"

#include "rules/request.h"

enum outcome responder_map(const struct qp *qp, unsigned access, uint32_t rkey, uint64_t iova,
                           uint64_t length, void **bytes)
{
    *bytes = NULL;
    if (!request_is_allowed(qp_remote_access(qp), access, iova))
        return OUTCOME_INVALID_REQUEST;
    if (!length)
        return OUTCOME_DONE;
    *bytes = region_map(rkey, qp->pd, access, iova, length);
    return *bytes ? OUTCOME_DONE : OUTCOME_ACCESS_ERROR;
}

/* The program may have unmapped the word behind our back, and no system call can do the job. */
static bool is_writable(void *word)
{
    void *page = pointer_from(align_down((uintptr_t)word, page_size()));
    int saved_errno = errno;
    bool writable = pages_advise(page, page_size(), MADV_POPULATE_WRITE) ||
                    (errno == EINVAL && !pages_advise(page, 0, MADV_POPULATE_WRITE));
    errno = saved_errno;
    return writable;
}

enum outcome responder_run_atomic(const struct qp *qp, enum ibv_wr_opcode opcode, uint32_t rkey,
                                  uint64_t iova, uint64_t compare_or_add, uint64_t swap,
                                  uint64_t *original)
{
    void *word = NULL;
    enum outcome outcome =
        responder_map(qp, IBV_ACCESS_REMOTE_ATOMIC, rkey, iova, ATOMIC_SIZE, &word);
    if (outcome != OUTCOME_DONE)
        return outcome;
    if ((uintptr_t)word % ATOMIC_SIZE)
        return OUTCOME_INVALID_REQUEST;
    if (!is_writable(word))
        return OUTCOME_ACCESS_ERROR;
    *original = request_run_atomic(opcode, word, compare_or_add, swap);
    return OUTCOME_DONE;
}

bool responder_claim(struct qp *qp)
{
    const struct ring *ring = &qp->receives->ring;
    while (!qp->has_claim) {
        if (!ring_find(ring, &qp->claim))
            return false;
        qp->has_claim = ring_claim(ring, qp->claim, segment_tag(&home));
        if (qp->has_claim && ring_crossed_limit(ring, qp->claim))
            qp_raise_srq_limit(qp);
    }
    return true;
}

static void announce(struct qp *qp, unsigned news)
{
    const struct source *source = qp->receiver->source;
    uint32_t count = 0;
    enum cq_duty duty = cq_signal_arrival(source->cq->shared, source->bucket, news, &count);
    if (duty)
        cq_do_duty(source->cq, duty, count);
}

void responder_complete(struct qp *qp, struct arrival_facts *facts, bool solicited)
{
    facts->qp_index = qp->index;
    facts->incarnation = gate_incarnation(qp->gate);
    if (qp->ibv.qp_type != IBV_QPT_UD)
        facts->source_qpn = qp->attributes.dest_qp_num;
    ring_publish(&qp->receives->ring, qp->claim, facts);
    qp->has_claim = false;
    announce(qp, NEWS_ARRIVAL | (solicited || facts->outcome ? NEWS_SOLICITED : 0));
}

void responder_release(struct qp *qp)
{
    if (qp->has_claim && ring_abandon(&qp->receives->ring, qp->claim)) {
        announce(qp, 0);
        cq_do_duty(qp->receiver->source->cq, DUTY_AUDIT, 0);
    }
    qp->has_claim = false;
}
