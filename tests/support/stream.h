/* A window of requests that is kept full, as a load to interrupt or to work beside. */
#pragma once

#include "support/traffic.h"

#define STREAM_WINDOW 8

struct stream {
    struct endpoint from; /* Has its send CQ to itself. */
    struct request request;
    uint64_t posted, completed, succeeded;
    enum ibv_wc_status status; /* Of the first request that failed. */
};

/* These run in the endpoint's process. They check that completions come in order, and that only
 * flushes follow a failure. Each request's id and immediate is its number. */

/* Posts and polls what it can without waiting. False once a request has failed. */
bool stream_step(struct stream *stream);
/* Goes on until `count` more requests have completed, which must all succeed. */
void stream_advance(struct stream *stream, uint64_t count);
/* Waits for the requests that have been posted. */
void stream_drain(struct stream *stream);

/* A peer_function that runs a stream until a request fails. */
void stream_until_failure(void *stream);
