/* Calling the definition that one of our hooks hides. */
#pragma once

#include "base/compiler.h"

#include <dlfcn.h>
#include <errno.h>

static inline void *next_definition(_Atomic(void *) *cache, const char *name)
{
    void *function = load_relaxed(cache);
    if (unlikely(!function)) {
        int saved_errno = errno;
        function = dlsym(RTLD_NEXT, name);
        errno = saved_errno;
        store_relaxed(cache, function);
    }
    return function;
}

/* NEXT(close)(fd) calls the C library's close, or that of a library preloaded after ours. */
#define NEXT(name)                                                \
    ({                                                            \
        static _Atomic(void *) next_cache;                        \
        (__typeof__(&(name)))next_definition(&next_cache, #name); \
    })
