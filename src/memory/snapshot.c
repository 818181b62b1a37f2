#include "memory/snapshot.h"

#include "base/direct_io.h"
#include "base/pages.h"
#include "memory/extent.h"
#include "shm/home.h"

/* Heads a mapping of its own, and the copy follows on the next page. */
struct copy {
    struct copy *next;
    uint64_t address, length;
    int protection;
};

#define READ_SIZE (UINT64_C(1) << 30)

static struct copy *copies;

static char *bytes_of(struct copy *copy)
{
    return (char *)copy + page_size();
}

static bool copy_part(const struct mapping *part)
{
    uint64_t length = part->end - part->start;
    struct copy *copy = pages_map(NULL, page_size() + length, PROT_READ | PROT_WRITE,
                                  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (!copy)
        return false;
    *copy = (struct copy){copies, part->start, length, part->protection};
    copies = copy;
    for (uint64_t done = 0; done < length; done += READ_SIZE) {
        struct iovec bytes = {bytes_of(copy) + done, min_u64(length - done, READ_SIZE)};
        if (!direct_read_at(home.fd, &bytes, 1, part->offset + done, bytes.iov_len))
            return false;
    }
    return true;
}

static bool copy_extent(const struct extent *extent)
{
    struct mapping_reader reader;
    if (!mappings_open(&reader))
        return false;
    bool copied = true;
    struct mapping part;
    for (uint64_t address = extent->range.start;
         copied && extent_next_part(extent, &reader, address, &part); address = part.end)
        copied = copy_part(&part);
    mappings_close(&reader);
    return copied;
}

bool snapshot_take(void)
{
    for (struct extent *extent = NULL; (extent = extent_next(extent, 0, UINT64_MAX));) {
        if (!copy_extent(extent)) {
            snapshot_discard();
            return false;
        }
    }
    return true;
}

void snapshot_install(void)
{
    while (copies) {
        struct copy *copy = copies;
        copies = copy->next;
        pages_protect(bytes_of(copy), copy->length, copy->protection);
        pages_move(bytes_of(copy), pointer_from(copy->address), copy->length);
        pages_unmap(copy, page_size());
    }
}

void snapshot_discard(void)
{
    while (copies) {
        struct copy *copy = copies;
        copies = copy->next;
        pages_unmap(copy, page_size() + copy->length);
    }
}
