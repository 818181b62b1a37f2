/* The processes that this one visits, itself included. Thread-safe, and free of malloc, because
 * the memory hooks may be waiting for a caller. */
#pragma once

#include "base/list.h"
#include "base/options.h"
#include "base/spinlock.h"
#include "fabric/session.h"
#include "shm/segment.h"

#include <sys/types.h>

struct peer_window {
    _Atomic uint64_t offset; /* In the peer's file; stored last, with release. */
    char *base;
    uint64_t length;
};

struct peer_channel {
    _Atomic uint32_t name; /* As in shared_cq.channel; stored last, with release. */
    int fd;
};

struct peer {
    struct segment segment;
    struct guard_row *guards; /* Our row in its segment. */
    enum memory_way best_way;
    bool is_self;
    bool holds_lock;   /* See segment_header.visitor_tags. */
    _Atomic pid_t pid; /* Confirmed by reading its memory; 0 once cross-memory access fails. */

    struct list link; /* These three belong to the registry's lock. */
    unsigned users;
    bool recently_used;

    struct spinlock lock;  /* For changing windows and channels. */
    uint32_t window_count; /* One more than the highest index mapped. */
    struct peer_channel channels[SESSION_SHARE_COUNT];
    struct peer_window windows[MAX_EXTENTS];
};

/* The living owner of a block of QP numbers, or NULL. May ask the agent. */
struct peer *peer_get(uint32_t block);
struct peer *peer_hold(struct peer *peer); /* One more use of a peer that is in use. */
void peer_put(struct peer *peer);

/* As our PID namespace knows it, or 0. */
pid_t peer_process_id(const struct peer *peer);

/* Whether no thread is left of the process that had a row of our segment, or that made a claim in
 * it with a segment_tag. */
bool visitor_is_gone(uint32_t row);
bool claimant_is_gone(uint32_t tag);

/* Our mapping of a region's moved pages, or NULL. The caller's guard names the region. */
char *peer_window(struct peer *peer, const struct region_facts *facts);

/* Drops our own mapping of one of our extents. No visitor may be using it. */
void peers_unmap_own_window(uint32_t extent_index);

/* Adds one to the eventfd of a completion channel. False if that cannot be had. */
bool peer_wake_channel(struct peer *peer, uint32_t name);

void peers_close(void);
void peers_prepare_fork(void);
void peers_resume_after_fork(void);
void peers_forget_after_fork(void);
