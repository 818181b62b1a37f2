/* How long a member waits for its agent. Time during which the member itself did not run counts
 * for little, so that a debugger or a frozen container causes no time-out. */
#pragma once

#include "base/clock.h"
#include "base/compiler.h"

#include <stdbool.h>

#define AGENT_TIMEOUT (5 * SECOND)

/* No single wait is longer than this. */
#define PATIENCE_STEP (100 * MILLISECOND)

struct patience {
    uint64_t left;
    uint64_t checked;
};

static inline struct patience patience_of(uint64_t duration)
{
    return (struct patience){.left = duration, .checked = clock_now()};
}

static inline bool patience_remains(struct patience *patience)
{
    uint64_t now = clock_now();
    uint64_t spent = min_u64(now - patience->checked, 2 * PATIENCE_STEP);
    patience->left -= min_u64(spent, patience->left);
    patience->checked = now;
    return patience->left > 0;
}
