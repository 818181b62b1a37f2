/* What the files of this folder share: how a call fails, and the operations that a context's tables
 * point to, which the inline functions of verbs.h call. */
#pragma once

#include "core/pd.h"

#include <errno.h>

static inline void *fail_null(int error)
{
    errno = error;
    return NULL;
}

/* For the calls that return an errno value. Many programs read errno all the same. */
static inline int with_errno(int error)
{
    if (error)
        errno = error;
    return error;
}

/* Zeroed memory for a new object of `context`, or NULL with errno. */
void *object_allocate(struct ibv_context *context, size_t size);

int verbs_poll_cq(struct ibv_cq *ibv, int count, struct ibv_wc *wcs);
int verbs_req_notify_cq(struct ibv_cq *ibv, int solicited_only);
int verbs_post_send(struct ibv_qp *ibv, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr);
int verbs_post_recv(struct ibv_qp *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
int verbs_post_srq_recv(struct ibv_srq *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
