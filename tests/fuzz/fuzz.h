/* What a fuzz target defines, and what it may use. An input is a script: a row of steps, each with
 * a byte for its kind, two for its size, and a body. Mutations keep that frame intact. */
#pragma once

#include "base/compiler.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SCRIPT_MAX_SIZE 32768U

/* Bytes that are yet to be read. */
struct input {
    const uint8_t *bytes;
    size_t size;
};

/* A target defines these two. A run frees all that it allocates. */
void fuzz_run(struct input script);
void fuzz_make_seeds(void);

#define require(condition) ((condition) ? (void)0 : require_failed(#condition, __FILE__, __LINE__))
_Noreturn void require_failed(const char *condition, const char *file, int line);

/* A target sets this deep inside the protocol. Its seeds must get there, or they have gone stale.
 */
extern bool has_gone_deep;

/* False at the end of the script. */
bool next_step(struct input *script, unsigned *kind, struct input *body);

/* These two read zeros beyond the end. Numbers are big-endian. */
uint64_t take(struct input *input, unsigned size);
void take_into(struct input *input, void *to, size_t size);

/* Copies in blocks of their own, so that a sanitizer sees any read past the end. Free them. */
void *copy_of(const void *bytes, size_t size);
char *text_of(struct input input);

bool is_filled_with(const uint8_t *bytes, size_t size, uint8_t value);

/* A seed is written step by step. seed_number and seed_bytes add to the body of the last step. */
void seed_step(unsigned kind);
void seed_number(uint64_t value, unsigned size);
void seed_bytes(const void *bytes, size_t size);
void seed_end(void);

/* A step whose body starts with these bytes. */
#define SEED_STEP(kind, ...) \
    (seed_step(kind), seed_bytes((uint8_t[]){__VA_ARGS__}, sizeof((uint8_t[]){__VA_ARGS__})))
