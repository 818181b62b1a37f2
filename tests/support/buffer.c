#include "support/buffer.h"

#include "support/device.h"
#include "support/peer.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

struct mapping {
    uint8_t *start;
    size_t before, size, after;
};

static int close_mapping(void *object)
{
    struct mapping *map = object;
    if (pattern_match(map->start, map->before, BLANK) != map->before ||
        pattern_match(map->start + map->before + map->size, map->after, BLANK) != map->after)
        fail_test("bytes outside a buffer of %zu bytes have changed", map->size);
    int result = munmap(map->start, map->before + map->size + map->after);
    free(map);
    return result;
}

uint8_t *memory_open(size_t size, size_t skew)
{
    struct mapping *map = own_object(malloc(sizeof *map), close_mapping);
    *map = (struct mapping){.before = PAGE + skew, .size = size, .after = PAGE};
    size_t total = map->before + size + map->after;
    map->start = mmap(NULL, total, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_true(map->start != MAP_FAILED);
    pattern_fill(map->start, total, BLANK);
    return map->start + map->before;
}

struct buffer buffer_of(struct ibv_mr *mr)
{
    return (struct buffer){.bytes = mr->addr,
                           .size = mr->length,
                           .mr = mr,
                           .address = (uintptr_t)mr->addr,
                           .lkey = mr->lkey,
                           .rkey = mr->rkey};
}

struct registration {
    struct ibv_pd *pd;
    void *bytes; /* NULL asks for new memory. */
    size_t size, skew;
    unsigned access;
    struct buffer buffer;
};

static void register_here(void *argument)
{
    struct registration *call = argument;
    struct ibv_pd *pd = call->pd ? call->pd : default_pd();
    void *bytes = call->bytes ? call->bytes : memory_open(call->size, call->skew);
    call->buffer = buffer_of(own(ibv_reg_mr(pd, bytes, call->size, call->access)));
}

static struct buffer register_in(struct peer *owner, struct registration call)
{
    peer_call(owner, register_here, &call, sizeof call);
    call.buffer.owner = owner;
    return call.buffer;
}

struct buffer buffer_open(struct peer *owner, struct ibv_pd *pd, size_t size, size_t skew,
                          unsigned access)
{
    return register_in(
        owner, (struct registration){.pd = pd, .size = size, .skew = skew, .access = access});
}

struct buffer buffer_register(struct peer *owner, struct ibv_pd *pd, void *bytes, size_t size,
                              unsigned access)
{
    return register_in(
        owner, (struct registration){.pd = pd, .bytes = bytes, .size = size, .access = access});
}

struct ibv_sge sge_at(const struct buffer *buffer, size_t offset, size_t length)
{
    return (struct ibv_sge){buffer->address + offset, (uint32_t)length, buffer->lkey};
}

struct remote remote_at(const struct buffer *buffer, size_t offset)
{
    return (struct remote){buffer->address + offset, buffer->rkey};
}

uint8_t pattern_byte(uint64_t seed, size_t offset)
{
    if (seed == BLANK)
        return BLANK_BYTE;
    uint64_t value = (seed + offset) * UINT64_C(0x9e3779b97f4a7c15);
    uint8_t byte = (uint8_t)((value ^ value >> 29) * UINT64_C(0xbf58476d1ce4e5b9) >> 56);
    return byte == BLANK_BYTE ? 0 : byte;
}

void pattern_fill(void *bytes, size_t length, uint64_t seed)
{
    if (seed == BLANK) {
        memset(bytes, BLANK_BYTE, length);
        return;
    }
    for (size_t i = 0; i < length; i++)
        ((uint8_t *)bytes)[i] = pattern_byte(seed, i);
}

size_t pattern_match(const void *bytes, size_t length, uint64_t seed)
{
    size_t offset = 0;
    while (offset < length && ((const uint8_t *)bytes)[offset] == pattern_byte(seed, offset))
        offset++;
    return offset;
}

struct patch {
    uint8_t *bytes;
    size_t length;
    uint64_t seed;
    size_t matched;
    uint8_t found;
};

static void fill_here(void *argument)
{
    struct patch *call = argument;
    pattern_fill(call->bytes, call->length, call->seed);
}

void fill(const struct buffer *buffer, size_t offset, size_t length, uint64_t seed)
{
    struct patch call = {.bytes = buffer->bytes + offset, .length = length, .seed = seed};
    peer_call(buffer->owner, fill_here, &call, sizeof call);
}

static void match_here(void *argument)
{
    struct patch *call = argument;
    call->matched = pattern_match(call->bytes, call->length, call->seed);
    if (call->matched < call->length)
        call->found = call->bytes[call->matched];
}

void(expect_pattern)(const struct buffer *buffer, size_t offset, size_t length, uint64_t seed)
{
    struct patch call = {.bytes = buffer->bytes + offset, .length = length, .seed = seed};
    peer_call(buffer->owner, match_here, &call, sizeof call);
    if (call.matched < length)
        fail_test("byte %zu of the %zu at offset %zu is %#x, not %#x (blank is %#x)", call.matched,
                  length, offset, call.found, pattern_byte(seed, call.matched), BLANK_BYTE);
}

uint64_t load_word(const struct buffer *buffer, size_t offset)
{
    uint64_t value;
    peer_read(buffer->owner, buffer->bytes + offset, &value, sizeof value);
    return value;
}

void store_word(const struct buffer *buffer, size_t offset, uint64_t value)
{
    peer_write(buffer->owner, buffer->bytes + offset, &value, sizeof value);
}
