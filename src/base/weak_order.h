/* What aarch64 must be told, and x86-64 does by itself. There, all of this costs nothing. */
#pragma once

#include "base/compiler.h"

/* Whether other processors see our stores in order, even the kernel's into a list of buffers. */
#if defined(__x86_64__)
#define STORES_KEEP_ORDER 1
#else
#define STORES_KEEP_ORDER 0
#endif

/* Makes a full barrier of the atomic read-modify-write before it. For "announce, then look": even
 * a sequentially consistent update holds back only those later loads that are so too. */
static ALWAYS_INLINE void barrier_after_update(void)
{
#if !defined(__x86_64__)
    full_barrier();
#endif
}
