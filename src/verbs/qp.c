/* Queue pairs. */
#include "core/qp_modify.h"
#include "verbs/objects.h"
#include "verbs/paths.h"

#include <stdlib.h>

static void for_each_dependency(const struct ibv_qp *qp, void (*action)(struct object *object))
{
    action(&pd_of(qp->pd)->object);
    action(&cq_of(qp->send_cq)->object);
    action(&cq_of(qp->recv_cq)->object);
    if (qp->srq)
        action(&srq_of(qp->srq)->object);
}

static void release(struct object *object)
{
    struct qp *qp = container_of(object, struct qp, object);
    qp_release(qp);
    for_each_dependency(&qp->ibv, object_unuse);
    free(qp);
}

static bool belongs_to(const struct object *object, struct ibv_context *context)
{
    return !object_is_inherited(object) && object->context == context_of(context);
}

static int check(const struct ibv_pd *pd, const struct ibv_qp_init_attr *wanted)
{
    const struct ibv_qp_cap *cap = &wanted->cap;
    enum ibv_qp_type type = wanted->qp_type;
    if (type != IBV_QPT_RC && type != IBV_QPT_UC && type != IBV_QPT_UD)
        return type >= IBV_QPT_RAW_PACKET ? EOPNOTSUPP : EINVAL;
    if (!wanted->send_cq || !belongs_to(&cq_of(wanted->send_cq)->object, pd->context) ||
        !wanted->recv_cq || !belongs_to(&cq_of(wanted->recv_cq)->object, pd->context) ||
        (wanted->srq &&
         (type == IBV_QPT_UC || !belongs_to(&srq_of(wanted->srq)->object, pd->context))))
        return EINVAL;
    if (cap->max_send_wr > MAX_QP_WR || cap->max_send_sge > MAX_SGE ||
        cap->max_inline_data > MAX_INLINE_DATA ||
        (!wanted->srq && (cap->max_recv_wr > MAX_QP_WR || cap->max_recv_sge > MAX_SGE)))
        return EINVAL;
    return 0;
}

static struct ibv_qp_cap grant(const struct ibv_qp_init_attr *wanted)
{
    struct ibv_qp_cap cap = wanted->cap;
    cap.max_send_sge = (uint32_t)max_u64(cap.max_send_sge, 1);
    cap.max_inline_data = (uint32_t)max_u64(cap.max_inline_data, MIN_INLINE_DATA);
    cap.max_recv_sge = wanted->srq ? 0 : (uint32_t)max_u64(cap.max_recv_sge, 1);
    cap.max_recv_wr = wanted->srq ? 0 : cap.max_recv_wr;
    return cap;
}

NONIC_EXPORT struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *wanted)
{
    int error = check(pd, wanted);
    struct qp *qp = error ? fail_null(error) : object_allocate(pd->context, sizeof(*qp));
    if (!qp)
        return NULL;
    qp->ibv = (struct ibv_qp){
        .context = pd->context,
        .qp_context = wanted->qp_context,
        .pd = pd,
        .send_cq = wanted->send_cq,
        .recv_cq = wanted->recv_cq,
        .srq = wanted->srq,
        .qp_type = wanted->qp_type,
    };
    struct ibv_qp_cap cap = grant(wanted);
    error = qp_init(qp, &cap, wanted->sq_sig_all);
    if (error) {
        free(qp);
        return fail_null(error);
    }
    wanted->cap = cap;
    qp->ibv.handle = qp->index;
    for_each_dependency(&qp->ibv, object_use);
    object_register(&qp->object, pd->context, release);
    return &qp->ibv;
}

NONIC_EXPORT int ibv_destroy_qp(struct ibv_qp *ibv)
{
    return with_errno(object_destroy(&qp_of(ibv)->object));
}

/* As in libibverbs, the public `state` changes only in the calls below. */

NONIC_EXPORT int ibv_modify_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attributes, int mask)
{
    struct qp *qp = qp_of(ibv);
    if (object_is_inherited(&qp->object))
        return with_errno(EINVAL);
    spin_lock(&qp->lock);
    int error = qp_modify(qp, attributes, (unsigned)mask, choose_path);
    if (!error && mask & IBV_QP_STATE)
        ibv->state = attributes->qp_state;
    spin_unlock(&qp->lock);
    return with_errno(error);
}

NONIC_EXPORT int ibv_query_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attributes, int mask,
                              struct ibv_qp_init_attr *initial)
{
    struct qp *qp = qp_of(ibv);
    if (object_is_inherited(&qp->object))
        return with_errno(EINVAL);
    spin_lock(&qp->lock);
    qp_notice_fault(qp);
    *attributes = qp->attributes;
    attributes->qp_state = attributes->cur_qp_state = qp->state;
    if (qp->path)
        qp->path->query_psns(qp, attributes);
    if (mask & IBV_QP_STATE)
        ibv->state = qp->state;
    spin_unlock(&qp->lock);
    *initial = (struct ibv_qp_init_attr){
        .qp_context = ibv->qp_context,
        .send_cq = ibv->send_cq,
        .recv_cq = ibv->recv_cq,
        .srq = ibv->srq,
        .cap = attributes->cap,
        .qp_type = ibv->qp_type,
        .sq_sig_all = qp->sends.signal_all != 0,
    };
    return 0;
}

/* The end of a message is stored last, but the bytes before it land in any order. */
NONIC_EXPORT int ibv_query_qp_data_in_order(struct ibv_qp *ibv, enum ibv_wr_opcode opcode,
                                            uint32_t flags)
{
    (void)ibv;
    (void)opcode;
    (void)flags;
    return 0;
}

int verbs_post_send(struct ibv_qp *ibv, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
    struct qp *qp = qp_of(ibv);
    if (unlikely(object_is_inherited(&qp->object))) {
        *bad_wr = wr;
        return EINVAL;
    }
    return qp_post(qp, wr, bad_wr);
}

int verbs_post_recv(struct ibv_qp *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
    struct qp *qp = qp_of(ibv);
    if (unlikely(object_is_inherited(&qp->object) || ibv->srq)) {
        *bad_wr = wr;
        return EINVAL;
    }
    return receive_queue_post(&qp->own_receives, wr, bad_wr);
}
