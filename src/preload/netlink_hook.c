/* Hides the kernel's own RDMA devices. Where the kernel answers, librdmacm believes it about the
 * connection manager's device number, and would turn ours down. */
#include "base/compiler.h"
#include "preload/next.h"

#include <linux/netlink.h>
#include <sys/socket.h>

NONIC_EXPORT int socket(int domain, int type, int protocol)
{
    if (domain == AF_NETLINK && protocol == NETLINK_RDMA) {
        errno = EPROTONOSUPPORT;
        return -1;
    }
    return NEXT(socket)(domain, type, protocol);
}
