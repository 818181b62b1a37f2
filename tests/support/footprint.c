#include "support/footprint.h"

#include "support/harness.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define LINE_SIZE 512
#define STAT_BLOCK 512

static FILE *open_part(pid_t pid, const char *name)
{
    char path[LINE_SIZE];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    FILE *file = fopen(path, "re");
    if (!file)
        fail_test("cannot read %s: %s", path, strerror(errno));
    return file;
}

static size_t count_lines(FILE *file)
{
    size_t count = 0;
    for (int letter; (letter = getc(file)) != EOF;)
        count += letter == '\n';
    fclose(file);
    return count;
}

static size_t read_anonymous_bytes(FILE *rollup)
{
    static const char label[] = "Anonymous:";
    size_t kibibytes = 0;
    for (char line[LINE_SIZE]; fgets(line, sizeof line, rollup);)
        if (strncmp(line, label, strlen(label)) == 0)
            kibibytes = strtoull(line + strlen(label), NULL, 10);
    fclose(rollup);
    return kibibytes << 10;
}

static size_t memfd_bytes(int folder, const char *name)
{
    char target[LINE_SIZE] = {0};
    struct stat status;
    if (readlinkat(folder, name, target, sizeof target - 1) < 0 || !strstr(target, "/memfd:") ||
        fstatat(folder, name, &status, 0) != 0)
        return 0;
    return (size_t)status.st_blocks * STAT_BLOCK;
}

struct footprint footprint_of(pid_t pid)
{
    struct footprint footprint = {0};
    char path[LINE_SIZE];
    snprintf(path, sizeof path, "/proc/%d/fd", pid);
    DIR *folder = opendir(path);
    if (!folder)
        fail_test("cannot list %s: %s", path, strerror(errno));
    for (const struct dirent *entry; (entry = readdir(folder));) {
        footprint.descriptors += entry->d_name[0] != '.';
        footprint.shared_bytes += memfd_bytes(dirfd(folder), entry->d_name);
    }
    closedir(folder);
    /* Last, since the library closes a peer's descriptors after it has unmapped the peer. */
    footprint.mappings = count_lines(open_part(pid, "maps"));
    footprint.private_bytes = read_anonymous_bytes(open_part(pid, "smaps_rollup"));
    return footprint;
}
