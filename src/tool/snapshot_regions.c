#include "tool/snapshot_regions.h"

#include "base/pages.h"
#include "shm/layout.h"

#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#define REGIONS_PER_READ 256U

/* Peers find out in the same way, and have the same user as we do. */
static enum memory_way find_other_way(pid_t pid, const struct segment_header *header)
{
    uint64_t identity = 0;
    struct iovec ours = {&identity, sizeof(identity)};
    struct iovec theirs = {pointer_from(header->identity_address), sizeof(identity)};
    bool is_reached = pid && header->best_way <= WAY_CROSS && options_get()->memory <= WAY_CROSS &&
                      process_vm_readv(pid, &ours, 1, &theirs, 1, 0) == sizeof(identity) &&
                      identity == header->identity;
    return is_reached ? WAY_CROSS : WAY_RELAY;
}

static void add_region(struct process_view *process, const struct shared_region *shared,
                       enum memory_way other_way)
{
    struct region_facts facts;
    memcpy(&facts, (const void *)shared->facts, sizeof(facts));
    if (!facts.key || load_relaxed(&shared->version) % 2)
        return;
    uint64_t start = max_u64(facts.address, facts.extent_address);
    uint64_t end =
        min_u64(facts.address + facts.length, facts.extent_address + facts.extent_length);
    process->regions =
        make_room(process->regions, process->region_count, sizeof(*process->regions));
    process->regions[process->region_count++] = (struct region_view){
        .key = facts.key,
        .pd = facts.pd,
        .flags = facts.flags,
        .address = facts.address,
        .length = facts.length,
        .mapped_length = end > start ? end - start : 0,
        .other_way = other_way,
    };
}

static void add_chunk(struct process_view *process, int segment, uint32_t ref,
                      enum memory_way other_way)
{
    struct shared_region regions[REGIONS_PER_READ];
    for (size_t first = 0; first < REGIONS_PER_CHUNK; first += REGIONS_PER_READ) {
        if (pread(segment, regions, sizeof(regions), (off_t)(ref + first * sizeof(*regions))) !=
            sizeof(regions))
            return;
        for (size_t i = 0; i < REGIONS_PER_READ; i++)
            add_region(process, &regions[i], other_way);
    }
}

void snapshot_regions(struct process_view *process, int segment)
{
    static struct segment_header header;
    const size_t size = offsetof(struct segment_header, qp_mail);
    if (pread(segment, &header, size, 0) != (ssize_t)size || header.magic != SEGMENT_MAGIC ||
        header.version != SEGMENT_VERSION)
        return;
    enum memory_way other_way = find_other_way(process->pid, &header);
    for (size_t i = 0; i < ARRAY_SIZE(header.region_chunks); i++) {
        uint32_t ref = load_relaxed(&header.region_chunks[i]);
        if (ref >= sizeof(header))
            add_chunk(process, segment, ref, other_way);
    }
}
