#include "agent/cm_post.h"

#include "agent/member.h"
#include "base/clock.h"

#include <stdlib.h>

struct letter {
    struct list link;
    struct cm_route route; /* As the receiver sees it. */
    struct cm_mad mad;
    uint64_t receiver; /* A member's token, if the sender knows it. */
};

static struct list letters = LIST_INITIALIZER(letters);

void cm_post_send(uint64_t sender, const struct cm_route *route, const struct cm_mad *mad)
{
    struct letter *letter = malloc(sizeof(*letter));
    if (!letter)
        return; /* Like any lost MAD. */
    letter->route = (struct cm_route){route->remote, route->local, sender};
    letter->mad = *mad;
    letter->receiver = route->peer;
    list_append(&letters, &letter->link);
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
