/* What this layer's files share. The calls go round libc, whose wrappers are cancellation points.
 */
#pragma once

#include "net/intake.h"

#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The kernel cuts this down to its rmem_max or wmem_max. */
#define WANTED_BUFFER_SIZE (8 << 20)

static inline bool set_option(int fd, int level, int name, int value)
{
    return setsockopt(fd, level, name, &value, sizeof value) == 0;
}

static inline long send_message(int fd, const struct msghdr *message, int flags)
{
    return syscall(SYS_sendmsg, fd, message, flags | MSG_NOSIGNAL);
}

static inline long receive_message(int fd, struct msghdr *message, int flags)
{
    return syscall(SYS_recvmsg, fd, message, flags | MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
}

/* Sets the intake's count. */
static inline void receive_messages(int fd, struct mmsghdr *messages, unsigned most,
                                    struct intake *intake)
{
    long count = syscall(SYS_recvmmsg, fd, messages, most, MSG_DONTWAIT, NULL);
    intake->count = count > 0 ? (unsigned)count : 0;
    intake->was_filled = intake->count == most;
}
