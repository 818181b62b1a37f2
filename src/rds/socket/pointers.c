#include "rds/socket/pointers.h"

#include "base/pages.h"

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    UNIT = 4096, /* No page is smaller. */
    ENTRIES = 1024,
    READABLE = 1,
    WRITABLE = 2,
    /* glibc maps blocks from this size on by themselves. Beside their copy a system call is cheap.
     */
    LONG_BUFFER = 128 << 10,
};

/* A unit's address with its rights, or zero. Any thread writes them, with relaxed order. */
static _Atomic uint64_t seen[ENTRIES];

static _Atomic uint64_t *entry_of(uint64_t unit)
{
    return &seen[unit / UNIT % ENTRIES];
}

static bool is_mapped(uint64_t address, uint64_t length)
{
    uint64_t start = align_down(address, page_size());
    return syscall(SYS_msync, start, address - start + length, MS_ASYNC) == 0;
}

bool rds_kernel_allows(uint64_t address, uint64_t length, bool for_writing)
{
    uint64_t start = align_down(address, page_size());
    if (address + length < address)
        return false;
    length += address - start;
    if (pages_advise(pointer_from(start), length,
                     for_writing ? MADV_POPULATE_WRITE : MADV_POPULATE_READ))
        return true;
    bool kernel_can_tell = pages_advise(NULL, 0, MADV_POPULATE_READ);
    return !kernel_can_tell && is_mapped(start, length);
}

static bool allows(uint64_t address, uint64_t length, uint64_t rights)
{
    uint64_t end = address + length;
    if (end <= address)
        return length == 0;
    if (unlikely(length >= LONG_BUFFER) && !is_mapped(address, length) && errno == ENOMEM)
        return false;
    uint64_t unit = align_down(address, UNIT);
    while (unit < end &&
           (load_relaxed(entry_of(unit)) & (-(uint64_t)UNIT | rights)) == (unit | rights))
        unit += UNIT;
    if (likely(unit >= end))
        return true;
    if (!rds_kernel_allows(unit, end - unit, rights & WRITABLE))
        return false;
    for (; unit < end; unit += UNIT)
        store_relaxed(entry_of(unit), unit | rights);
    return true;
}

bool rds_can_read(const void *bytes, size_t length)
{
    return allows((uintptr_t)bytes, length, READABLE);
}

bool rds_can_write(const void *bytes, size_t length)
{
    return allows((uintptr_t)bytes, length, READABLE | WRITABLE);
}

void rds_pages_will_change(uint64_t start, uint64_t end)
{
    for (uint64_t i = 0; i < min_u64((end - start) / UNIT, ENTRIES); i++)
        store_relaxed(entry_of(start + i * UNIT), 0);
}
