/* Timers ordered by deadline, as an intrusive pairing heap: arming one never allocates. */
#pragma once

#include "base/service.h"

/* `*root` is the earliest timer, or NULL. */
void timer_heap_insert(struct timer **root, struct timer *timer);
void timer_heap_remove(struct timer **root, struct timer *timer);
