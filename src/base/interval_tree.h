/* Half-open address ranges that may overlap, in an intrusive treap. */
#pragma once

#include <stdint.h>

struct interval {
    uint64_t start, end; /* Set by the caller, and fixed while in a tree. */
    uint64_t subtree_end;
    struct interval *left, *right;
};

void interval_insert(struct interval **root, struct interval *interval);
void interval_remove(struct interval **root, struct interval *interval);

/* The next interval after `previous` (or the first, for NULL) that overlaps [start, end).
 * `previous` need not be in the tree any more. */
struct interval *interval_next(struct interval *root, const struct interval *previous,
                               uint64_t start, uint64_t end);
