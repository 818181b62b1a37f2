/* Protection domains. */
#include "base/profile.h"
#include "verbs/objects.h"

#include <stdlib.h>

static _Atomic uint32_t count;
static _Atomic uint32_t last_handle;

static void release(struct object *object)
{
    atomic_fetch_sub(&count, 1);
    free(container_of(object, struct pd, object));
}

NONIC_EXPORT struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    struct pd *pd = object_allocate(context, sizeof(*pd));
    if (!pd)
        return NULL;
    if (atomic_fetch_add(&count, 1) >= MAX_PD) {
        release(&pd->object);
        return fail_null(ENOMEM);
    }
    pd->ibv = (struct ibv_pd){context, atomic_fetch_add(&last_handle, 1) + 1};
    object_register(&pd->object, context, release);
    return &pd->ibv;
}

NONIC_EXPORT int ibv_dealloc_pd(struct ibv_pd *ibv)
{
    return with_errno(object_destroy(&pd_of(ibv)->object));
}
