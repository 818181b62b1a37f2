/* Between the scripts and whatever runs them: libFuzzer, or seeded_engine.c. */
#pragma once

#include "fuzz/fuzz.h"

/* An engine defines these two. The first returns the new size. */
size_t engine_mutate(uint8_t *bytes, size_t size, size_t capacity);
void engine_keep_seed(struct input script);

/* Changes one step, or the row of steps. Returns the new size. */
size_t script_mutate(uint8_t *script, size_t size, size_t capacity, uint64_t seed);

/* Writes the start of one script and the end of another. Returns the size. */
size_t script_splice(struct input first, struct input second, uint8_t *script, size_t capacity,
                     uint64_t seed);
