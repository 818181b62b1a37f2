/* A tag is a connection's index, and whether the message is long. A send completes once it has
 * met its receive. */
#include "transport.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

#define LONG_TAG 0x100U
#define RING (2 * SENDERS * DEPTH)

static struct part own;
static ucp_worker_h worker;
static ucp_ep_h endpoints[SENDERS];
static void *bytes;

/* The tags of what has completed, by running number. */
static unsigned completed[RING], oldest, next;

static void note_send(void *request, ucs_status_t status, void *tag)
{
    check(status == UCS_OK);
    completed[next++ % RING] = (unsigned)(uintptr_t)tag;
    ucp_request_free(request);
}

static void note_receive(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                         void *tag)
{
    (void)info;
    note_send(request, status, tag);
}

static ucp_request_param_t parameters_for(uintptr_t tag)
{
    return (ucp_request_param_t){.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
                                                 UCP_OP_ATTR_FIELD_USER_DATA |
                                                 UCP_OP_ATTR_FLAG_NO_IMM_CMPL,
                                 .cb.send = note_send,
                                 .user_data = (void *)tag};
}

static void post_receive(unsigned tag)
{
    ucp_request_param_t parameters = parameters_for(tag);
    parameters.cb.recv = note_receive;
    check(UCS_PTR_IS_PTR(ucp_tag_recv_nbx(worker, bytes, SIZE, tag, UINT64_MAX, &parameters)));
}

void transport_open(const struct part *part, struct card *own_cards)
{
    own = *part;
    check(!own.is_read);
    char size[sizeof "2147483647"];
    snprintf(size, sizeof size, "%d", STOCK_BUFFER_SIZE);
    check(!own.has_stock_buffers || setenv("UCX_TCP_RCVBUF", size, 1) == 0);

    ucp_context_h context;
    ucp_address_t *address;
    size_t length;
    ucp_params_t wanted = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                           .features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP};
    check(setenv("UCX_NET_DEVICES", "eth0", 1) == 0 && ucp_init(&wanted, NULL, &context) == UCS_OK);
    check(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker) == UCS_OK);
    check(ucp_worker_get_address(worker, &address, &length) == UCS_OK &&
          length <= sizeof *own_cards);
    bytes = aligned_alloc(SIZE, SIZE);
    check(bytes);
    memset(bytes, 1, SIZE);
    for (unsigned i = own.first; i < own.first + own.count; i++)
        memcpy(&own_cards[i], address, length);
}

void transport_connect(const struct card *peer_cards)
{
    for (unsigned i = own.first; i < own.first + own.count; i++) {
        ucp_ep_params_t peer = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                                .address = (const ucp_address_t *)&peer_cards[i]};
        if (own.is_sender)
            check(ucp_ep_create(worker, &peer, &endpoints[i]) == UCS_OK);
        for (unsigned posted = 0; !own.is_sender && posted <= DEPTH; posted++)
            post_receive(posted < DEPTH ? i | LONG_TAG : i);
    }
}

void transport_post(unsigned index, uint32_t length)
{
    ucp_request_param_t parameters = parameters_for(index);
    ucp_tag_t tag = length == SIZE ? index | LONG_TAG : index;
    check(UCS_PTR_IS_PTR(ucp_tag_send_sync_nbx(endpoints[index], bytes, length, tag, &parameters)));
}

unsigned transport_await(bool may_sleep)
{
    while (oldest == next)
        if (!ucp_worker_progress(worker) && may_sleep && oldest == next)
            check(ucp_worker_wait(worker) == UCS_OK);
    return completed[oldest++ % RING];
}

void transport_idle(bool may_sleep)
{
    if (!ucp_worker_progress(worker) && may_sleep)
        usleep(1000);
    while (oldest != next)
        post_receive(completed[oldest++ % RING]);
}
