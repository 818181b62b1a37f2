/* What carries the transfers: verbs, or UCX's tagged messages. A side has one or more connections,
 * which go by index. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define SIZE (1U << 20)
#define SENDERS 16U
#define DEPTH 4U
#define STOCK_BUFFER_SIZE (208 * 1024)

#define check(condition) ((condition) ? (void)0 : fail(#condition))
_Noreturn void fail(const char *what);

/* What one end of a connection must know of the other. */
struct card {
    uint64_t words[128];
};

struct part {
    bool is_sender, is_read, has_stock_buffers;
    unsigned first, count;
};

/* The cards go by index too. */
void transport_open(const struct part *part, struct card *own_cards);
void transport_connect(const struct card *peer_cards);

/* Moves SIZE bytes from the sender to the receiver, or fewer towards the peer. */
void transport_post(unsigned index, uint32_t length);
/* Gives the index of a transfer that has arrived. */
unsigned transport_await(bool may_sleep);
/* One step of a side that has nothing of its own under way. */
void transport_idle(bool may_sleep);
