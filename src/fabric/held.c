#include "fabric/held.h"

#include "base/direct_io.h"

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

void close_quietly(int fd)
{
    int saved_errno = errno;
    direct_close(fd);
    errno = saved_errno;
}

int stat_quietly(int fd, struct stat *status)
{
    *status = (struct stat){0};
    return syscall(SYS_fstat, fd, status) == 0 ? 0 : errno;
}

int held_set(struct held *held, int fd)
{
    *held = (struct held){0};
    if (fd < 0)
        return errno;
    fd = kept_fd(fd);
    struct stat status;
    int error = stat_quietly(fd, &status);
    if (error) {
        close_quietly(fd);
        return error;
    }
    *held =
        (struct held){.is_set = true, .fd = fd, .device = status.st_dev, .inode = status.st_ino};
    return 0;
}

int held_fd(const struct held *held)
{
    struct stat status;
    if (!held->is_set || stat_quietly(held->fd, &status) != 0)
        return -1;
    return status.st_dev == held->device && status.st_ino == held->inode ? held->fd : -1;
}

void held_close(struct held *held)
{
    close_quietly(held_fd(held));
    *held = (struct held){0};
}
