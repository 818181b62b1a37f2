/* A forked child's own copy of the moved pages, made just before the fork. It is exact only if
 * no other thread of the program runs meanwhile. */
#pragma once

#include <stdbool.h>

/* False if memory runs out. */
bool snapshot_take(void);

/* In the child, before anything touches those addresses. */
void snapshot_install(void);

/* In the parent. */
void snapshot_discard(void);
