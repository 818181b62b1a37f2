/* Completion queues and completion channels. */
#include "core/channel.h"
#include "core/events.h"
#include "core/qp_table.h"
#include "verbs/objects.h"
#include "wire/wire.h"

#include <stdlib.h>

static void release_channel(struct object *object)
{
    struct channel *channel = container_of(object, struct channel, object);
    channel_release(channel);
    free(channel);
}

NONIC_EXPORT struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
    struct channel *channel = object_allocate(context, sizeof(*channel));
    if (!channel)
        return NULL;
    int error = channel_init(channel);
    if (error) {
        free(channel);
        return fail_null(error);
    }
    channel->ibv.context = context;
    object_register(&channel->object, context, release_channel);
    return &channel->ibv;
}

NONIC_EXPORT int ibv_destroy_comp_channel(struct ibv_comp_channel *ibv)
{
    return with_errno(object_destroy(&channel_of(ibv)->object));
}

static void release_cq(struct object *object)
{
    struct cq *cq = container_of(object, struct cq, object);
    cq_release(cq);
    free(cq);
}

NONIC_EXPORT struct ibv_cq *ibv_create_cq(struct ibv_context *context, int entries,
                                          void *cq_context, struct ibv_comp_channel *channel,
                                          int vector)
{
    if (entries < 1 || (unsigned)entries > MAX_CQE || (unsigned)vector >= COMPLETION_VECTORS ||
        (channel && object_is_inherited(&channel_of(channel)->object)))
        return fail_null(EINVAL);
    struct cq *cq = object_allocate(context, sizeof(*cq));
    if (!cq)
        return NULL;
    cq->ibv.context = context;
    cq->ibv.channel = channel;
    cq->ibv.cq_context = cq_context;
    int error = cq_init(cq, (uint32_t)entries, channel ? channel_of(channel) : NULL);
    if (error) {
        free(cq);
        return fail_null(error);
    }
    cq->ibv.handle = cq->index;
    object_register(&cq->object, context, release_cq);
    return &cq->ibv;
}

NONIC_EXPORT int ibv_destroy_cq(struct ibv_cq *ibv)
{
    return with_errno(object_destroy(&cq_of(ibv)->object));
}

int verbs_poll_cq(struct ibv_cq *ibv, int count, struct ibv_wc *wcs)
{
    if (unlikely(object_is_inherited(&cq_of(ibv)->object)))
        return -EINVAL;
    qp_table_poll_mail();
    if (unlikely(wire_is_in_use()))
        return wire_poll(cq_of(ibv), count, wcs);
    return cq_poll(cq_of(ibv), count, wcs);
}

int verbs_req_notify_cq(struct ibv_cq *ibv, int solicited_only)
{
    if (object_is_inherited(&cq_of(ibv)->object))
        return EINVAL;
    cq_arm(cq_of(ibv), solicited_only);
    if (unlikely(wire_is_in_use()))
        wire_expect_sleep();
    return 0;
}

NONIC_EXPORT int ibv_get_cq_event(struct ibv_comp_channel *ibv, struct ibv_cq **fired,
                                  void **cq_context)
{
    struct channel *channel = channel_of(ibv);
    struct cq *cq =
        object_is_inherited(&channel->object) ? fail_null(EINVAL) : channel_take_event(channel);
    if (!cq)
        return -1;
    *fired = &cq->ibv;
    *cq_context = cq->ibv.cq_context;
    return 0;
}

NONIC_EXPORT void ibv_ack_cq_events(struct ibv_cq *ibv, unsigned count)
{
    object_acknowledge(&cq_of(ibv)->object, count);
}
