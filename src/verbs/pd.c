/* Protection, parent and thread domains. */
#include "base/profile.h"
#include "verbs/objects.h"

#include <stdlib.h>

/* It promises that one thread uses its objects. Ours uses them too, so their locks stay. */
struct td {
    struct ibv_td ibv;
    struct object object;
};

static _Atomic uint32_t count;
static _Atomic uint32_t last_handle;

static struct object *td_object(struct ibv_td *ibv)
{
    return &container_of(ibv, struct td, ibv)->object;
}

static void for_each_dependency(const struct pd *pd, void (*action)(struct object *object))
{
    if (pd->parent.pd)
        action(&pd_of(pd->parent.pd)->object);
    if (pd->parent.td)
        action(td_object(pd->parent.td));
}

static void release(struct object *object)
{
    struct pd *pd = container_of(object, struct pd, object);
    for_each_dependency(pd, object_unuse);
    atomic_fetch_sub(&count, 1);
    free(pd);
}

static struct ibv_pd *alloc_pd(struct ibv_context *context,
                               const struct ibv_parent_domain_init_attr *parent)
{
    struct pd *pd = object_allocate(context, sizeof(*pd));
    if (!pd)
        return NULL;
    pd->parent = *parent;
    for_each_dependency(pd, object_use);
    if (atomic_fetch_add(&count, 1) >= MAX_PD) {
        release(&pd->object);
        return fail_null(ENOMEM);
    }
    pd->ibv.context = context;
    pd->ibv.handle = parent->pd ? parent->pd->handle : atomic_fetch_add(&last_handle, 1) + 1;
    pd->object.kind = parent->pd ? OBJECT_OTHER : OBJECT_PD;
    object_register(&pd->object, context, "a PD", release);
    return &pd->ibv;
}

NONIC_EXPORT struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    return alloc_pd(context, &(struct ibv_parent_domain_init_attr){0});
}

struct ibv_pd *verbs_alloc_parent_domain(struct ibv_context *context,
                                         struct ibv_parent_domain_init_attr *wanted)
{
    /* A caller's structure may end before the members that its mask leaves out. */
    struct ibv_parent_domain_init_attr parent = {.pd = wanted->pd, .td = wanted->td};
    if (wanted->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS) {
        parent.alloc = wanted->alloc;
        parent.free = wanted->free;
    }
    if (wanted->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT)
        parent.pd_context = wanted->pd_context;
    if (wanted->comp_mask &
            ~(IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT) ||
        !parent.pd || parent.pd->context != context ||
        (parent.td && parent.td->context != context) || !parent.alloc != !parent.free)
        return fail_null(EINVAL);
    return alloc_pd(context, &parent);
}

NONIC_EXPORT int ibv_dealloc_pd(struct ibv_pd *ibv)
{
    return with_errno(object_destroy(&pd_of(ibv)->object));
}

static void release_td(struct object *object)
{
    free(container_of(object, struct td, object));
}

struct ibv_td *verbs_alloc_td(struct ibv_context *context, struct ibv_td_init_attr *wanted)
{
    struct td *td = wanted->comp_mask ? fail_null(EINVAL) : object_allocate(context, sizeof(*td));
    if (!td)
        return NULL;
    td->ibv.context = context;
    object_register(&td->object, context, "a thread domain", release_td);
    return &td->ibv;
}

int verbs_dealloc_td(struct ibv_td *ibv)
{
    return with_errno(object_destroy(td_object(ibv)));
}
