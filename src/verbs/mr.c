/* Memory regions. */
#include "core/region.h"
#include "verbs/objects.h"

#include <stdlib.h>

#define SUPPORTED_ACCESS                                                                   \
    (IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS | IBV_ACCESS_ZERO_BASED | IBV_ACCESS_HUGETLB | \
     IBV_ACCESS_MW_BIND)

struct mr {
    struct ibv_mr ibv;
    struct object object;
    struct region *region;
};

static void release(struct object *object)
{
    struct mr *mr = container_of(object, struct mr, object);
    region_deregister(mr->region);
    object_unuse(&pd_of(mr->ibv.pd)->object);
    free(mr);
}

static int check(const struct region_facts *wanted)
{
    if (wanted->flags & ~SUPPORTED_ACCESS)
        return wanted->flags & ~(SUPPORTED_ACCESS | IBV_ACCESS_ON_DEMAND) ? EINVAL : EOPNOTSUPP;
    if (wanted->flags & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC) &&
        !(wanted->flags & IBV_ACCESS_LOCAL_WRITE))
        return EINVAL;
    /* An adapter translates whole pages. */
    if (!wanted->length || wanted->length > MAX_MR_SIZE ||
        wanted->address + wanted->length < wanted->address ||
        wanted->iova + wanted->length - 1 < wanted->iova ||
        (!(wanted->flags & IBV_ACCESS_ZERO_BASED) &&
         (wanted->iova ^ wanted->address) % page_size()))
        return EINVAL;
    return 0;
}

NONIC_EXPORT struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length,
                                             uint64_t iova, unsigned access)
{
    struct region_facts wanted = {
        .pd = pd->handle,
        .flags = access & ~IBV_ACCESS_OPTIONAL_RANGE,
        .iova = access & IBV_ACCESS_ZERO_BASED ? 0 : iova,
        .length = length,
        .address = (uintptr_t)address,
    };
    int error = check(&wanted);
    struct mr *mr = error ? fail_null(error) : object_allocate(pd->context, sizeof(*mr));
    if (!mr)
        return NULL;
    mr->region = region_register(&wanted);
    if (!mr->region) {
        error = errno;
        free(mr);
        return fail_null(error);
    }
    uint32_t key = mr->region->last_key;
    mr->ibv = (struct ibv_mr){pd->context, pd, address, length, mr->region->index, key, key};
    object_use(&pd_of(pd)->object);
    object_register(&mr->object, pd->context, release);
    return &mr->ibv;
}

NONIC_EXPORT struct ibv_mr *(ibv_reg_mr_iova)(struct ibv_pd *pd, void *address, size_t length,
                                              uint64_t iova, int access)
{
    return ibv_reg_mr_iova2(pd, address, length, iova, (unsigned)access);
}

NONIC_EXPORT struct ibv_mr *(ibv_reg_mr)(struct ibv_pd *pd, void *address, size_t length,
                                         int access)
{
    return ibv_reg_mr_iova2(pd, address, length, (uintptr_t)address, (unsigned)access);
}

NONIC_EXPORT int ibv_dereg_mr(struct ibv_mr *ibv)
{
    return with_errno(object_destroy(&container_of(ibv, struct mr, ibv)->object));
}
