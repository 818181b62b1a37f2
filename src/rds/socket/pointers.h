/* Whether the program's pointers can be followed, so that a bad one gives EFAULT. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Asks the kernel, which faults the pages in. */
bool rds_kernel_allows(uint64_t address, uint64_t length, bool for_writing);

/* Unless a buffer is long, these ask only about pages that they have not seen lately, so using it
 * again costs no system call. They then miss what glibc has unmapped, as that passes no hook. */
bool rds_can_read(const void *bytes, size_t length);
bool rds_can_write(const void *bytes, size_t length);

/* The hooks say this before they unmap or protect whole pages. */
void rds_pages_will_change(uint64_t start, uint64_t end);
