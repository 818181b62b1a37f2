#include "rds/shared/boxes.h"

#include "base/clock.h"

#include <errno.h>
#include <poll.h>
#include <sys/ioctl.h>

/* More than the quarter of the smallest send buffer at which Linux stops reporting POLLOUT. */
#define BALLAST_SIZE 1024

/* These pass by the hooks, and are not cancellation points. */
static bool send_bytes(int fd, const void *bytes, size_t size)
{
    return syscall(SYS_sendto, fd, bytes, size, MSG_DONTWAIT | MSG_NOSIGNAL, NULL, 0) > 0;
}

static void discard_bytes(int fd)
{
    char bytes[BALLAST_SIZE];
    syscall(SYS_recvfrom, fd, bytes, sizeof(bytes), MSG_DONTWAIT, NULL, NULL);
}

int rds_descriptor_pair(int flags, int *near_end, int *far_end)
{
    int ends[2];
    int smallest = 0;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | (flags & SOCK_NONBLOCK), 0, ends) != 0)
        return errno;
    syscall(SYS_setsockopt, ends[0], SOL_SOCKET, SO_SNDBUF, &smallest, sizeof(smallest));
    *near_end = ends[0];
    *far_end = ends[1];
    return 0;
}

bool rds_has_hung_up(const struct held *socket)
{
    struct pollfd entry = {.fd = held_fd(socket)};
    return entry.fd >= 0 && syscall(SYS_ppoll, &entry, 1, &(struct timespec){0}, NULL, 0) > 0;
}

void rds_gather(void *destination, const struct iovec *parts, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (parts[i].iov_len)
            destination = mempcpy(destination, parts[i].iov_base, parts[i].iov_len);
}

/* The line is one that everybody reads. */
static void change_flag(atomic_bool *flag, bool value)
{
    if (load_relaxed(flag) != value)
        atomic_store(flag, value);
}

static bool add_parcel(struct rds_inbox *inbox, const struct rds_delivery *delivery)
{
    uint32_t limit = load_relaxed(&inbox->limit);
    size_t offset = rds_parcel_offset(delivery->length);
    struct rds_parcel *parcel = rds_ring_reserve(&inbox->ring, offset + delivery->length, limit);
    change_flag(&inbox->was_full, !parcel);
    if (!parcel)
        return false;
    parcel->source = delivery->source;
    parcel->source_port = delivery->source_port;
    parcel->cookie = delivery->cookie;
    rds_gather((char *)parcel + offset, delivery->parts, delivery->part_count);

    uint32_t queued = rds_ring_length(&inbox->ring);
    rds_ring_commit(&inbox->ring, parcel, offset + delivery->length, delivery->length);
    change_flag(&inbox->was_over_limit,
                queued + delivery->length > limit ||
                    (load_relaxed(&inbox->was_over_limit) && queued >= limit / 2));
    return true;
}

int rds_inbox_put(struct rds_inbox *inbox, const struct held *far_end,
                  const struct rds_delivery *delivery, uint64_t patience)
{
    int error = rds_lock_within(&inbox->producer_lock, patience);
    if (error == EBUSY)
        return error;
    /* The last holder may have died between setting the flag and sending the byte. */
    if (error == EOWNERDEAD)
        atomic_store(&inbox->is_signalled, false);
    error = add_parcel(inbox, delivery) ? 0 : ENOBUFS;
    rds_inbox_announce(inbox, far_end);
    pthread_mutex_unlock(&inbox->producer_lock);
    return error;
}

bool rds_inbox_is_congested(struct rds_inbox *inbox)
{
    if (atomic_load(&inbox->was_full))
        return !rds_ring_is_empty(&inbox->ring);
    return atomic_load(&inbox->was_over_limit) &&
           rds_ring_length(&inbox->ring) >= max_u64(load_relaxed(&inbox->limit) / 2, 1);
}

bool rds_inbox_has_news(struct rds_inbox *inbox)
{
    return !rds_ring_is_empty(&inbox->ring) || load_relaxed(&inbox->relieved) ||
           load_relaxed(&inbox->statuses_produced) != load_relaxed(&inbox->statuses_consumed);
}

static void signal_descriptor(struct rds_inbox *inbox, const struct held *far_end)
{
    if (!load_relaxed(&inbox->is_signalled) && rds_inbox_has_news(inbox) &&
        !atomic_exchange(&inbox->is_signalled, true))
        send_bytes(held_fd(far_end), "", 1);
}

/* The barrier pairs with the ones in rds_inbox_settle: either we see that the consumer has stopped
 * watching or has cleared the signal, or it sees our news. */
void rds_inbox_announce(struct rds_inbox *inbox, const struct held *far_end)
{
    full_barrier();
    uint64_t watched_until = load_relaxed(&inbox->watched_until);
    if (!watched_until || clock_now() >= watched_until)
        signal_descriptor(inbox, far_end);
}

void rds_inbox_settle(struct rds_inbox *inbox, int near_end, const struct held *far_end, bool force)
{
    bool owes_signal = load_relaxed(&inbox->watched_until);
    if (owes_signal)
        store_relaxed(&inbox->watched_until, 0);
    full_barrier();
    if ((force || load_relaxed(&inbox->is_signalled)) && !rds_inbox_has_news(inbox)) {
        discard_bytes(near_end);
        store_relaxed(&inbox->is_signalled, false);
        full_barrier();
        owes_signal = true;
    }
    /* A producer may have left its signal to us. The flag is then no proof of a byte: a later one
     * may have set it and died. */
    if (owes_signal && rds_inbox_has_news(inbox)) {
        atomic_store(&inbox->is_signalled, true);
        send_bytes(held_fd(far_end), "", 1);
    } else {
        signal_descriptor(inbox, far_end);
    }
}

uint32_t rds_outbox_unsettled_bytes(struct rds_outbox *outbox)
{
    uint32_t settled = atomic_load(&outbox->settled_bytes);
    return rds_ring_total(&outbox->ring) - settled;
}

bool rds_outbox_is_full(struct rds_outbox *outbox)
{
    return rds_outbox_unsettled_bytes(outbox) >= load_relaxed(&outbox->limit) ||
           atomic_load(&outbox->unsettled_messages) >= RDS_UNSETTLED_MAX;
}

/* Each setting of `is_choked` sends one ballast, and each clearing takes one. */
void rds_outbox_choke(struct rds_outbox *outbox, int near_end, const struct held *far_end)
{
    static const char ballast[BALLAST_SIZE];
    if (!rds_outbox_is_full(outbox) || atomic_load(&outbox->is_choked) ||
        !send_bytes(near_end, ballast, sizeof(ballast)))
        return;
    atomic_store(&outbox->is_choked, true);
    rds_outbox_release(outbox, far_end);
}

void rds_outbox_release(struct rds_outbox *outbox, const struct held *far_end)
{
    if (rds_outbox_is_full(outbox))
        return;
    if (atomic_load(&outbox->is_choked) && atomic_exchange(&outbox->is_choked, false))
        discard_bytes(held_fd(far_end));
    rds_event_signal(&outbox->room);
}

/* Where this races with a live process, it errs toward a descriptor that is ready. */
void rds_boxes_repair(struct rds_socket_file *file, const struct held *far_end)
{
    atomic_store(&file->inbox.watched_until, 0);
    atomic_store(&file->inbox.is_signalled, false);
    rds_inbox_announce(&file->inbox, far_end);

    int ballast = 0;
    syscall(SYS_ioctl, held_fd(far_end), FIONREAD, &ballast);
    for (int due = atomic_load(&file->outbox.is_choked) ? BALLAST_SIZE : 0; ballast > due;
         ballast -= BALLAST_SIZE)
        discard_bytes(held_fd(far_end));

    rds_event_signal_anyway(&file->inbox.relief);
    rds_event_signal_anyway(&file->outbox.room);
}
