#include "ucma/address.h"

#include "base/direct_io.h"
#include "base/gid_table.h"
#include "base/options.h"
#include "base/pages.h"
#include "base/profile.h"
#include "net/reach.h"
#include "rules/timing.h"

#include <endian.h>
#include <errno.h>
#include <string.h>

enum {
    BACKLOG_MAX = 1024, /* As in Linux, where it is also what zero stands for. */
    SELECT_EXACTLY = 2,
};

static struct in6_addr mapped(in_addr_t address)
{
    return (struct in6_addr){.s6_addr32 = {0, 0, htonl(0xffff), address}};
}

bool address_is_ip(const struct sockaddr_in6 *address)
{
    return address->sin6_family == AF_INET || address->sin6_family == AF_INET6;
}

struct in6_addr address_gid(const struct sockaddr_in6 *address)
{
    struct sockaddr_in four;
    memcpy(&four, address, sizeof(four));
    return address->sin6_family == AF_INET ? mapped(four.sin_addr.s_addr) : address->sin6_addr;
}

static struct in6_addr loopback_like(const struct in6_addr *address)
{
    return IN6_IS_ADDR_V4MAPPED(address) ? mapped(htonl(INADDR_LOOPBACK)) : in6addr_loopback;
}

/* The table lists only one address of 127.0.0.0/8, which then serves for all. */
static int gid_index_of(const struct in6_addr *address)
{
    int index = gid_table_find(address);
    struct in6_addr loopback = loopback_like(address);
    return index >= 0 ? index : gid_table_find(&loopback);
}

bool address_has_device(const struct ucma_id *id)
{
    return id->state != ID_IDLE && !cm_is_wildcard(&id->source);
}

static bool ipv6_is_apart_by_default(void)
{
    char setting = '0';
    int fd = direct_open_for_reading("/proc/sys/net/ipv6/bindv6only");
    direct_read(fd, &setting, 1);
    direct_close(fd);
    return setting == '1';
}

int address_bind(struct ucma_id *id, const struct sockaddr_in6 *address)
{
    if (id->state != ID_IDLE || !address_is_ip(address))
        return EINVAL;
    struct cm_command command = {.operation = CM_BIND, .binding = id->binding};
    struct cm_binding *binding = &command.binding;
    binding->address = address_gid(address);
    binding->port = ntohs(address->sin6_port);
    if (!id->has_family_option)
        binding->is_one_family = address->sin6_family == AF_INET || ipv6_is_apart_by_default();
    if (!cm_is_wildcard(&binding->address) && !gid_is_local(&binding->address))
        return EADDRNOTAVAIL;
    int error = id_call(id, &command);
    if (error)
        return error;
    id_set_number(id, command.id);
    id->binding = *binding;
    id->family = address->sin6_family;
    id->source = binding->address;
    id->state = ID_BOUND;
    return 0;
}

int address_listen(struct ucma_id *id, uint32_t backlog)
{
    int error = id_is_xrc_sender(id) ? EINVAL : 0;
    if (!error && id->state == ID_IDLE)
        error = address_bind(id, &(struct sockaddr_in6){.sin6_family = AF_INET});
    if (error || id->state != ID_BOUND)
        return error ? error : EINVAL;
    struct cm_command command = {
        .operation = CM_LISTEN,
        .backlog = backlog && backlog < BACKLOG_MAX ? backlog : BACKLOG_MAX,
        .binding = id->binding,
    };
    error = id_call(id, &command);
    if (!error)
        id->state = ID_LISTENING;
    return error;
}

/* Chooses the source too, if that is open. False if the device cannot get there. */
static bool find_way(struct ucma_id *id)
{
    if (cm_is_wildcard(&id->destination))
        id->destination = address_has_device(id) ? id->source : loopback_like(&id->destination);
    bool is_group = gid_is_multicast(&id->destination);
    if (!is_group && !gid_is_local(&id->destination))
        return (address_has_device(id) || reach_choose_source(&id->destination, &id->source)) &&
               reach_check(&id->source, &id->destination);
    if (!address_has_device(id)) {
        struct gid_entry entry;
        int index =
            is_group ? gid_table_choose_for(&id->destination) : gid_index_of(&id->destination);
        if (!gid_table_get((unsigned)index, &entry))
            return false;
        id->source = entry.address;
    }
    return IN6_IS_ADDR_V4MAPPED(&id->source) == IN6_IS_ADDR_V4MAPPED(&id->destination);
}

int address_resolve(struct ucma_id *id, const struct sockaddr_in6 *source,
                    const struct sockaddr_in6 *destination)
{
    const struct sockaddr_in6 any = {.sin6_family = destination->sin6_family};
    if (!source->sin6_family)
        source = &any;
    if (!address_is_ip(destination) || source->sin6_family != destination->sin6_family)
        return EINVAL;
    int error = id->state == ID_IDLE ? address_bind(id, source) : 0;
    if (error || id->state != ID_BOUND || id->family != destination->sin6_family)
        return error ? error : EINVAL;

    id->destination = address_gid(destination);
    id->destination_port = ntohs(destination->sin6_port);
    if (!find_way(id))
        return id_add_event(id, RDMA_CM_EVENT_ADDR_ERROR, -ENETUNREACH) ? 0 : ENOMEM;
    if (!id_add_event(id, RDMA_CM_EVENT_ADDR_RESOLVED, 0))
        return ENOMEM;
    id->state = ID_ADDRESS_RESOLVED;
    return 0;
}

int address_resolve_route(struct ucma_id *id)
{
    if (id->state != ID_ADDRESS_RESOLVED)
        return EINVAL;
    if (!id_add_event(id, RDMA_CM_EVENT_ROUTE_RESOLVED, 0))
        return ENOMEM;
    id->mtu = mtu_of_bytes(gid_table_active_mtu());
    id->state = ID_ROUTE_RESOLVED;
    return 0;
}

static int set_flag(struct ucma_id *id, uint32_t name, bool value)
{
    if (name == RDMA_OPTION_ID_REUSEADDR) {
        if (id->state != ID_IDLE && (!value || id->state == ID_LISTENING))
            return EINVAL;
        id->binding.is_reusable = value;
        return 0;
    }
    if (id->state > ID_BOUND)
        return EINVAL;
    id->binding.is_one_family = value;
    id->has_family_option = true;
    return 0;
}

static int set_byte(struct ucma_id *id, uint32_t name, uint8_t value)
{
    if (name == RDMA_OPTION_ID_TOS) {
        id->traffic_class = value;
        return 0;
    }
    if (!id_is_reliable(id) || value > 31)
        return EINVAL;
    id->ack_timeout = value;
    return 0;
}

int address_set_option(struct ucma_id *id, const struct rdma_ucm_set_option *option)
{
    const uint8_t *value = pointer_from(option->optval);
    int flag;
    if (option->level == RDMA_OPTION_IB && option->optname == RDMA_OPTION_IB_PATH)
        return EOPNOTSUPP;
    if (option->level != RDMA_OPTION_ID || option->optname > RDMA_OPTION_ID_ACK_TIMEOUT)
        return ENOSYS;
    if (!value)
        return EFAULT;
    if (option->optname == RDMA_OPTION_ID_TOS || option->optname == RDMA_OPTION_ID_ACK_TIMEOUT)
        return option->optlen == 1 ? set_byte(id, option->optname, *value) : EINVAL;
    if (option->optlen != sizeof(flag))
        return EINVAL;
    memcpy(&flag, value, sizeof(flag));
    return set_flag(id, option->optname, flag != 0);
}

static void present(const struct ucma_id *id, const struct in6_addr *gid, uint16_t port,
                    struct sockaddr_in6 *address)
{
    if (id->family == AF_INET) {
        struct sockaddr_in four = {AF_INET, htons(port), {gid->s6_addr32[3]}, {0}};
        memcpy(address, &four, sizeof(four));
        return;
    }
    *address = (struct sockaddr_in6){AF_INET6, htons(port), .sin6_addr = *gid};
    struct gid_entry entry;
    if (IN6_IS_ADDR_LINKLOCAL(gid) && gid_table_get((unsigned)gid_table_find(&id->source), &entry))
        address->sin6_scope_id = entry.interface_index;
}

static struct ib_user_path_rec path_of(const struct ucma_id *id)
{
    return (struct ib_user_path_rec){
        .flow_label = htonl(id->flow_label),
        .reversible = 1,
        .mtu = id->mtu,
        .hop_limit = id->hop_limit,
        .traffic_class = id->traffic_class,
        .numb_path = 1,
        .mtu_selector = SELECT_EXACTLY,
        .rate_selector = SELECT_EXACTLY,
        .packet_life_time_selector = SELECT_EXACTLY,
        .packet_life_time = id->ack_timeout ? id->ack_timeout - 1 : 0,
    };
}

/* On Linux, binding to a loopback address picks no device, and libfabric takes that as its cue to
 * offer the interfaces' addresses. Without --net, programs look for the device there. */
static bool hides_device(const struct ucma_id *id)
{
    struct in6_addr loopback = loopback_like(&id->source);
    return options_get()->net[0] && id->state < ID_ADDRESS_RESOLVED &&
           IN6_ARE_ADDR_EQUAL(&id->source, &loopback);
}

void address_describe(const struct ucma_id *id, struct rdma_ucm_query_route_resp *route)
{
    route->ibdev_index = UINT32_MAX;
    if (id->state != ID_IDLE)
        present(id, &id->source, id->binding.port, &route->src_addr);
    if (id->state >= ID_ADDRESS_RESOLVED)
        present(id, &id->destination, id->destination_port, &route->dst_addr);
    if (!address_has_device(id) || hides_device(id))
        return;
    route->node_guid = htobe64(DEVICE_GUID);
    route->port_num = DEVICE_PORT;
    struct ib_user_path_rec *path = &route->ib_route[0];
    if (id->state >= ID_ROUTE_RESOLVED) {
        route->num_paths = 1;
        *path = path_of(id);
    }
    memcpy(path->sgid, &id->source, sizeof(path->sgid));
    memcpy(path->dgid, &id->destination, sizeof(path->dgid));
    path->pkey = htons(DEVICE_PKEY);
}

struct ib_uverbs_ah_attr address_vector(const struct ucma_id *id)
{
    struct ib_uverbs_ah_attr vector = {
        .grh = {.flow_label = id->flow_label,
                .sgid_index = (uint8_t)gid_index_of(&id->source),
                .hop_limit = id->hop_limit,
                .traffic_class = id->traffic_class},
        .is_global = 1,
        .port_num = DEVICE_PORT,
    };
    bool is_alias = address_is_loopback(&id->destination) && gid_table_find(&id->destination) < 0;
    struct in6_addr gid = is_alias ? loopback_like(&id->destination) : id->destination;
    memcpy(vector.grh.dgid, &gid, sizeof(vector.grh.dgid));
    return vector;
}
