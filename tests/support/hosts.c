#include "support/hosts.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static int namespaces[2];

static bool write_file(const char *path, const char *text)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    bool written = fd >= 0 && write(fd, text, strlen(text)) > 0;
    close(fd);
    return written;
}

static bool become_root_of_new_namespace(void)
{
    char user[32];
    char group[32];
    snprintf(user, sizeof user, "0 %u 1", geteuid());
    snprintf(group, sizeof group, "0 %u 1", getegid());
    return unshare(CLONE_NEWUSER) == 0 && write_file("/proc/self/uid_map", user) &&
           write_file("/proc/self/setgroups", "deny") && write_file("/proc/self/gid_map", group);
}

bool run_on(enum host host, const char *script)
{
    pid_t child = fork();
    if (child == 0) {
        unsetenv("LD_PRELOAD");
        hosts_enter(host);
        execlp("sh", "sh", "-ec", "PATH=$PATH:/usr/sbin:/sbin; eval \"$0\"", script, NULL);
        _exit(1);
    }
    int status = 1;
    return waitpid(child, &status, 0) == child && status == 0;
}

static bool configure(enum host host)
{
    char script[256];
    snprintf(script, sizeof script,
             "ip link set lo up; ip address add 192.0.2.%u/24 dev eth0;"
             "ip address add 2001:db8::%u/64 dev eth0 nodad; ip link set eth0 mtu %d up",
             host + 1, host + 1, INTERFACE_MTU);
    return run_on(host, script);
}

const char *hosts_create(void)
{
    bool created = become_root_of_new_namespace();
    for (enum host host = NEAR; created && host <= FAR; host++)
        created = unshare(CLONE_NEWNET) == 0 &&
                  (namespaces[host] = open("/proc/self/ns/net", O_RDONLY)) >= 0;
    if (!created)
        return "user and network namespaces are not available";
    char script[256];
    snprintf(script, sizeof script,
             "ip link add eth0 type veth peer name eth0 netns /proc/self/fd/%d", namespaces[NEAR]);
    hosts_enter(NEAR);
    return run_on(FAR, script) && configure(FAR) && configure(NEAR)
               ? NULL
               : "cannot join network namespaces with a veth pair";
}

void hosts_enter(enum host host)
{
    if (setns(namespaces[host], CLONE_NEWNET) != 0)
        abort();
}
