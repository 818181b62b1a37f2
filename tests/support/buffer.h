/* Registered memory, and patterns to fill it with. */
#pragma once

#include "support/harness.h"

#include <infiniband/verbs.h>

#define PAGE ((size_t)sysconf(_SC_PAGESIZE))
#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

#define REMOTE_ACCESS (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)
#define FULL_ACCESS (IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS)

/* Any other seed gives noise without a BLANK_BYTE in it, and seed + N is the same noise from its
 * Nth byte on. */
#define BLANK 0
#define BLANK_BYTE 0xee

struct buffer {
    struct peer *owner;
    uint8_t *bytes;
    size_t size;
    struct ibv_mr *mr;
    uint64_t address; /* Of the first byte, in work requests. */
    uint32_t lkey, rkey;
};

struct remote {
    uint64_t address;
    uint32_t rkey;
};

/* Blank private memory that starts `skew` bytes after a page boundary. It lasts until the end of
 * the test, which fails if the bytes around it have changed. */
uint8_t *memory_open(size_t size, size_t skew);

/* Registers such memory. A NULL `pd` is the owner's default PD. */
struct buffer buffer_open(struct peer *owner, struct ibv_pd *pd, size_t size, size_t skew,
                          unsigned access);
/* Registers memory that the owner already has. */
struct buffer buffer_register(struct peer *owner, struct ibv_pd *pd, void *bytes, size_t size,
                              unsigned access);
/* Describes a region of this process. */
struct buffer buffer_of(struct ibv_mr *mr);

struct ibv_sge sge_at(const struct buffer *buffer, size_t offset, size_t length);
struct remote remote_at(const struct buffer *buffer, size_t offset);

uint8_t pattern_byte(uint64_t seed, size_t offset);
void pattern_fill(void *bytes, size_t length, uint64_t seed);
/* The offset of the first byte that differs, or `length`. */
size_t pattern_match(const void *bytes, size_t length, uint64_t seed);

void fill(const struct buffer *buffer, size_t offset, size_t length, uint64_t seed);
void expect_pattern(const struct buffer *buffer, size_t offset, size_t length, uint64_t seed);
#define expect_pattern(...) HERE(expect_pattern(__VA_ARGS__))
#define expect_blank(buffer, offset, length) expect_pattern(buffer, offset, length, BLANK)

uint64_t load_word(const struct buffer *buffer, size_t offset);
void store_word(const struct buffer *buffer, size_t offset, uint64_t value);
