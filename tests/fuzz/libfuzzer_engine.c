/* Runs a target under libFuzzer. With FUZZ_SEEDS set, it first writes the seeds to that folder. */
#include "fuzz/engine.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-identifier-naming,readability-non-const-parameter): libFuzzer's
// interface.
size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size, size_t capacity);
int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t capacity, unsigned seed);
size_t LLVMFuzzerCustomCrossOver(const uint8_t *first, size_t first_size, const uint8_t *second,
                                 size_t second_size, uint8_t *bytes, size_t capacity,
                                 unsigned seed);

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    if (getenv("FUZZ_SEEDS"))
        fuzz_make_seeds();
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    fuzz_run((struct input){bytes, size});
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t capacity, unsigned seed)
{
    return script_mutate(bytes, size, capacity, seed);
}

size_t LLVMFuzzerCustomCrossOver(const uint8_t *first, size_t first_size, const uint8_t *second,
                                 size_t second_size, uint8_t *bytes, size_t capacity, unsigned seed)
{
    return script_splice((struct input){first, first_size}, (struct input){second, second_size},
                         bytes, capacity, seed);
}
// NOLINTEND(readability-identifier-naming,readability-non-const-parameter)
#pragma GCC visibility pop

size_t engine_mutate(uint8_t *bytes, size_t size, size_t capacity)
{
    return LLVMFuzzerMutate(bytes, size, capacity);
}

void engine_keep_seed(struct input script)
{
    static unsigned count;
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s/seed-%u", getenv("FUZZ_SEEDS"), count++);
    FILE *file = fopen(path, "we");
    require(file && fwrite(script.bytes, script.size, 1, file) == 1 && fclose(file) == 0);
}
