#include "memory/mappings.h"

#include "base/direct_io.h"
#include "base/pages.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

/* The argument of PROCMAP_QUERY, which older kernel headers lack. */
struct map_query {
    uint64_t size, flags, address;
    uint64_t start, end, rights, page_size, offset, inode;
    uint32_t major, minor, name_size, build_id_size;
    uint64_t name_address, build_id_address;
};

#define MAP_QUERY _IOWR('f', 17, struct map_query)
#define QUERY_COVERING_OR_NEXT 0x10
#define RIGHTS_SHARED 0x08 /* The lower bits equal PROT_READ, PROT_WRITE and PROT_EXEC. */
#define LINE_MAX_KEPT 256

static bool open_list(struct mapping_reader *reader, const char *path, bool detailed)
{
    reader->fd = direct_open_for_reading(path);
    reader->can_query = !detailed;
    reader->detailed = detailed;
    reader->only_shared = false;
    reader->used = reader->filled = 0;
    return reader->fd >= 0;
}

bool mappings_open(struct mapping_reader *reader)
{
    return open_list(reader, "/proc/thread-self/maps", false);
}

bool mappings_open_detailed(struct mapping_reader *reader)
{
    return open_list(reader, "/proc/thread-self/smaps", true);
}

void mappings_close(struct mapping_reader *reader)
{
    direct_close(reader->fd);
}

static bool starts_with(const char *name, const char *prefix)
{
    return strncmp(name, prefix, strlen(prefix)) == 0;
}

/* Anonymous shared memory and memfds appear as deleted files of the root folder. */
static enum mapping_kind kind_of(const char *name)
{
    if (!*name || strcmp(name, "[heap]") == 0 || starts_with(name, "[anon:"))
        return MAPPING_PLAIN;
    if (starts_with(name, "/memfd:nonic "))
        return MAPPING_SEGMENT;
    if (starts_with(name, "anon_inode:[io_uring]") || starts_with(name, "/[aio]"))
        return MAPPING_IO_RING;
    bool is_nameless = *name != '/' || starts_with(name, "/dev/zero") ||
                       starts_with(name, "/SYSV") || starts_with(name, "/memfd:") ||
                       starts_with(name, "/anon_hugepage");
    return is_nameless ? MAPPING_OTHER : MAPPING_FILE;
}

static int query(struct mapping_reader *reader, uint64_t address, struct mapping *mapping)
{
    char name[LINE_MAX_KEPT] = "";
    struct map_query answer = {
        .size = sizeof(answer),
        .flags = QUERY_COVERING_OR_NEXT | (reader->only_shared ? RIGHTS_SHARED : 0),
        .address = address,
        .name_size = sizeof(name),
        .name_address = (uintptr_t)name,
    };
    if (syscall(SYS_ioctl, reader->fd, MAP_QUERY, &answer) != 0)
        return errno;
    *mapping = (struct mapping){
        .start = answer.start,
        .end = answer.end,
        .offset = answer.offset,
        .inode = answer.inode,
        .device = makedev(answer.major, answer.minor),
        .protection = (int)(answer.rights & (PROT_READ | PROT_WRITE | PROT_EXEC)),
        .is_shared = answer.rights & RIGHTS_SHARED,
        .kind = kind_of(name),
    };
    return 0;
}

/* Keeps the start of a long line. */
static bool read_line(struct mapping_reader *reader, char line[LINE_MAX_KEPT])
{
    for (size_t length = 0;;) {
        if (reader->used == reader->filled) {
            long count = direct_read(reader->fd, reader->text, sizeof(reader->text));
            if (count <= 0)
                return false;
            reader->used = 0;
            reader->filled = (size_t)count;
        }
        char c = reader->text[reader->used++];
        if (c == '\n') {
            line[length] = '\0';
            return true;
        }
        if (length < LINE_MAX_KEPT - 1)
            line[length++] = c;
    }
}

/* start-end rwxp offset major:minor inode name */
static bool parse_line(char *text, struct mapping *mapping)
{
    *mapping = (struct mapping){.start = strtoull(text, &text, 16)};
    if (*text != '-')
        return false;
    mapping->end = strtoull(text + 1, &text, 16);
    if (strlen(text) < sizeof(" rwxp"))
        return false;
    mapping->protection = (text[1] == 'r' ? PROT_READ : 0) | (text[2] == 'w' ? PROT_WRITE : 0) |
                          (text[3] == 'x' ? PROT_EXEC : 0);
    mapping->is_shared = text[4] == 's';
    mapping->offset = strtoull(text + 5, &text, 16);
    unsigned major = (unsigned)strtoul(text, &text, 16);
    if (*text != ':')
        return false;
    unsigned minor = (unsigned)strtoul(text + 1, &text, 16);
    mapping->device = makedev(major, minor);
    mapping->inode = strtoull(text, &text, 10);
    mapping->kind = kind_of(text + strspn(text, " "));
    return true;
}

static bool read_fork_advice(struct mapping_reader *reader)
{
    char line[LINE_MAX_KEPT];
    while (read_line(reader, line))
        if (strncmp(line, "VmFlags:", 8) == 0)
            return strstr(line, " dc") || strstr(line, " wf");
    return true;
}

bool mappings_next(struct mapping_reader *reader, uint64_t address, struct mapping *mapping)
{
    if (reader->can_query) {
        int error = query(reader, address, mapping);
        if (!error || error == ENOENT)
            return !error;
        reader->can_query = false;
    }
    char line[LINE_MAX_KEPT];
    while (read_line(reader, line)) {
        if (!parse_line(line, mapping) || mapping->end <= address)
            continue;
        mapping->has_fork_advice = reader->detailed && read_fork_advice(reader);
        return true;
    }
    return false;
}

/* A mapping may reach beyond the end of its file. */
static bool is_backed(const struct mapping *mapping, uint64_t end)
{
    uint64_t last_page = align_down(min_u64(mapping->end, end) - 1, page_size());
    return !mapping->inode ||
           pages_advise(pointer_from(last_page), page_size(), MADV_POPULATE_READ) ||
           errno != EFAULT;
}

bool memory_allows(uint64_t start, uint64_t end, int protection)
{
    struct mapping_reader reader;
    if (!mappings_open(&reader)) {
        /* This tells only whether it is mapped. */
        start = align_down(start, page_size());
        return syscall(SYS_msync, start, end - start, MS_ASYNC) == 0;
    }
    struct mapping mapping = {0};
    while (start < end && mappings_next(&reader, start, &mapping) && mapping.start <= start &&
           (mapping.protection & protection) == protection && is_backed(&mapping, end))
        start = mapping.end;
    mappings_close(&reader);
    return start >= end;
}

bool memory_is_a_file(uint64_t start, uint64_t end)
{
    struct mapping_reader reader;
    if (!mappings_open(&reader))
        return false;
    struct mapping mapping = {0};
    while (start < end && mappings_next(&reader, start, &mapping) && mapping.start <= start &&
           mapping.is_shared && mapping.kind == MAPPING_FILE)
        start = mapping.end;
    mappings_close(&reader);
    return start >= end;
}

bool memory_fault_in(uint64_t address, uint64_t length, bool for_writing)
{
    int saved_errno = errno;
    int advice = for_writing ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
    uint64_t start = align_down(address, page_size());
    bool present = pages_advise(pointer_from(start), address + length - start, advice);
    /* Kernels before 5.14 refuse the advice even for no pages. */
    if (!present && errno == EINVAL && !pages_advise(NULL, 0, advice))
        present = memory_allows(address, address + length, for_writing ? PROT_WRITE : PROT_READ);
    errno = saved_errno;
    return present;
}

static void read_total(const char *line, const char *label, uint64_t *bytes)
{
    if (starts_with(line, label))
        *bytes = strtoull(line + strlen(label), NULL, 10) * 1024;
}

bool memory_read_totals(struct memory_totals *totals)
{
    struct mapping_reader reader;
    if (!open_list(&reader, "/proc/thread-self/status", true))
        return false;
    *totals = (struct memory_totals){0};
    for (char line[LINE_MAX_KEPT]; read_line(&reader, line);) {
        read_total(line, "VmSize:", &totals->mapped);
        read_total(line, "VmPin:", &totals->pinned);
        read_total(line, "VmData:", &totals->private_data);
    }
    mappings_close(&reader);
    return totals->mapped;
}

unsigned thread_count(void)
{
    /* A directory has two links of its own and one for each directory in it. */
    struct stat status;
    if (stat("/proc/self/task", &status) != 0 || status.st_nlink < 3)
        return 0;
    return (unsigned)status.st_nlink - 2;
}
