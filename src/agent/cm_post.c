#include "agent/cm_post.h"

#include "agent/member.h"
#include "agent/sockets.h"
#include "base/clock.h"
#include "base/profile.h"

#include <stdlib.h>
#include <string.h>

#define MANAGEMENT_QPN 1U
#define MANAGEMENT_QKEY 0x80010000U

struct letter {
    struct list link;
    struct cm_route route; /* As the receiver sees it. */
    struct cm_mad mad;
    uint64_t receiver; /* A member's token, if the sender knows it. */
};

static struct list letters = LIST_INITIALIZER(letters);

static struct letter *add_letter(const struct cm_route *route, const void *mad)
{
    struct letter *letter = calloc(1, sizeof(*letter));
    if (!letter)
        return NULL; /* Like any lost MAD. */
    letter->route = *route;
    memcpy(&letter->mad, mad, sizeof(letter->mad));
    list_append(&letters, &letter->link);
    return letter;
}

static void send_abroad(const struct cm_route *route, const struct cm_mad *mad)
{
    static uint32_t next_psn;
    struct roce_packet packet = {.opcode = ROCE_UD | ROCE_SEND_ONLY,
                                 .pkey = DEVICE_PKEY,
                                 .destination_qpn = MANAGEMENT_QPN,
                                 .source_qpn = MANAGEMENT_QPN,
                                 .qkey = MANAGEMENT_QKEY,
                                 .psn = next_psn++,
                                 .payload = mad->bytes,
                                 .payload_length = sizeof(*mad)};
    sockets_send(route->gateway, &route->local, &route->remote, &packet);
}

void cm_post_send(uint64_t sender, const struct cm_route *route, const struct cm_mad *mad)
{
    if (route->gateway) {
        send_abroad(route, mad);
        return;
    }
    struct cm_route back = {.local = route->remote, .remote = route->local, .peer = sender};
    struct letter *letter = add_letter(&back, mad);
    if (letter)
        letter->receiver = route->peer;
}

void cm_post_take(uint64_t gateway, const struct roce_route *route,
                  const struct roce_packet *packet)
{
    struct cm_route back = {
        .local = route->destination, .remote = route->source, .gateway = gateway};
    if (packet->opcode == (ROCE_UD | ROCE_SEND_ONLY) && packet->destination_qpn == MANAGEMENT_QPN &&
        packet->qkey == MANAGEMENT_QKEY && packet->payload_length == sizeof(struct cm_mad))
        add_letter(&back, packet->payload);
}

/* The engine knows nothing of such a member's ids, and would answer that there are none. */
static bool is_for_absent_member(const struct letter *letter)
{
    const struct member *member = members_are_awaited() ? member_lookup(letter->receiver) : NULL;
    return member && member->state_fd < 0;
}

void cm_post_deliver(struct cm_engine *engine)
{
    while (!list_is_empty(&letters)) {
        list_for_each(link, &letters) {
            struct letter *letter = container_of(link, struct letter, link);
            list_remove(link);
            if (!is_for_absent_member(letter))
                cm_receive(engine, &letter->route, &letter->mad, clock_now());
            free(letter);
        }
    }
}
