/* The kernel's side of librdmacm: what /dev/infiniband/rdma_cm would do. */
#pragma once

/* Opens an event channel, honouring O_CLOEXEC and O_NONBLOCK. Returns as open(2) does. */
int ucma_open(int flags);
