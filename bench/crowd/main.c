/* Transfers of 1 MiB in company, between two network namespaces. It starts on the receiver's host,
 * and its senders enter the other.
 *
 *     crowd incast write|read NAMESPACE CPU   16 senders, and socket buffers of the stock size.
 *                                             Prints GB/s, Jain's index and the count of transfers.
 *     crowd beside write|read NAMESPACE CPU   8-byte writes on a second connection. Prints their
 * p99 in us.
 *
 * CPU is where the senders run. crowd-ucx does the same over UCX, and only writes. */
#include "transport.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define SECONDS 1.0
#define MAX_SAMPLES 200000U

/* Shared by all processes. A side's cards are written before it first meets the others. */
static struct board {
    struct card cards[2][SENDERS];
    atomic_uint arrived;
    atomic_uint timely[SENDERS], total;
} * board;

static bool is_incast, is_read;
static unsigned process_count;

_Noreturn void fail(const char *what)
{
    fprintf(stderr, "crowd: failed: %s (%s)\n", what, strerror(errno));
    exit(1);
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void meet(bool polls)
{
    static unsigned meetings;
    meetings++;
    board->arrived++;
    while (board->arrived < meetings * process_count)
        transport_idle(!polls);
}

static void run_incast(unsigned first, unsigned count)
{
    double end = now() + SECONDS;
    for (unsigned i = 0; i < count * DEPTH; i++)
        transport_post(first + i % count, SIZE);
    for (unsigned pending = count * DEPTH; pending; board->total++) {
        unsigned index = transport_await(!is_read);
        if (now() < end) {
            board->timely[index]++;
            transport_post(index, SIZE);
        } else {
            pending--;
        }
    }
}

static void report_incast(void)
{
    double sum = 0;
    double squares = 0;
    for (unsigned i = 0; i < SENDERS; i++) {
        sum += board->timely[i];
        squares += (double)board->timely[i] * board->timely[i];
    }
    printf("%f %f %u\n", sum * SIZE / SECONDS / 1e9, sum * sum / SENDERS / squares, board->total);
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void run_beside(void)
{
    static double samples[MAX_SAMPLES];
    unsigned count = 0;
    for (unsigned i = 0; i < DEPTH; i++)
        transport_post(0, SIZE);
    for (double end = now() + SECONDS; now() < end && count < MAX_SAMPLES;) {
        double start = now();
        transport_post(1, sizeof(uint64_t));
        while (transport_await(false) == 0)
            transport_post(0, SIZE);
        samples[count++] = now() - start;
    }
    for (unsigned i = 0; i < DEPTH; i++)
        transport_await(false);
    qsort(samples, count, sizeof *samples, compare);
    printf("%f\n", samples[count * 99 / 100] * 1e6);
}

static void take_part(bool is_sender, unsigned first, unsigned count)
{
    transport_open(&(struct part){is_sender, is_read, is_incast, first, count},
                   board->cards[is_sender]);
    meet(false);
    transport_connect(board->cards[!is_sender]);
    meet(false);
    /* A connection's first long request only starts the negotiation. They take turns. */
    for (unsigned i = first; is_sender != is_read && i < first + count; i++, board->total++) {
        while (board->total < i)
            transport_idle(true);
        transport_post(i, SIZE);
        transport_await(true);
    }
    meet(false);
    if (is_sender != is_read && is_incast)
        run_incast(first, count);
    else if (is_sender != is_read)
        run_beside();
    meet(!is_sender || !is_incast);
}

static void start_sender(unsigned index, const char *namespace, const char *cpu)
{
    pid_t child = fork();
    check(child >= 0);
    if (child)
        return;
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(strtoul(cpu, NULL, 10), &cpus);
    int fd = open(namespace, O_RDONLY | O_CLOEXEC);
    check(fd >= 0 && setns(fd, CLONE_NEWNET) == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
    check(sched_setaffinity(0, sizeof cpus, &cpus) == 0);
    take_part(true, index, is_incast ? 1 : 2);
    exit(0);
}

int main(int argc, char **argv)
{
    is_incast = argc == 5 && strcmp(argv[1], "incast") == 0;
    is_read = argc == 5 && strcmp(argv[2], "read") == 0;
    if (argc != 5 || (!is_incast && strcmp(argv[1], "beside") != 0) ||
        (!is_read && strcmp(argv[2], "write") != 0)) {
        fprintf(stderr, "usage: crowd incast|beside write|read NAMESPACE CPU\n");
        return 2;
    }
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    check(board != MAP_FAILED);
    process_count = 1 + (is_incast ? SENDERS : 1);
    for (unsigned i = 1; i < process_count; i++)
        start_sender(i - 1, argv[3], argv[4]);
    take_part(false, 0, is_incast ? SENDERS : 2);
    for (int status; wait(&status) > 0;)
        check(status == 0);
    if (is_incast)
        report_incast();
    return 0;
}
