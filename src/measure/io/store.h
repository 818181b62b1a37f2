/* What a server serves: memory, or a file mapped into it. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

struct store {
    /* Set these first. */
    const char *path; /* NULL for memory. */
    uint64_t size;    /* For a file, 0 means all of it. */
    bool may_grow;    /* Otherwise a shorter file is served as it is, and none is created. */

    uint8_t *bytes;
    bool read_only;
    pthread_mutex_t sync_lock;
    int sync_error; /* Under the lock. */
};

/* Never makes a file shorter. */
bool store_open(struct store *store);
void store_close(struct store *store);

static inline bool store_holds(const struct store *store, uint64_t offset, uint64_t length)
{
    return offset <= store->size && length <= store->size - offset;
}

/* Call it for each range that a peer wrote and that the next sync is to cover. */
void store_note_written(const struct store *store, uint64_t offset, uint64_t length);
/* Makes a range durable, if it is a file's. Returns 0 or an error number. Linux reports a lost
 * write only once, so after one error every call gives it. */
int store_sync(struct store *store, uint64_t offset, uint64_t length);
