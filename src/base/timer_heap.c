#include "base/timer_heap.h"

#include "base/compiler.h"

static struct timer *meld(struct timer *a, struct timer *b)
{
    if (!a || !b)
        return a ? a : b;
    struct timer *parent = load_relaxed(&b->deadline) < load_relaxed(&a->deadline) ? b : a;
    struct timer *child = parent == a ? b : a;
    child->sibling = parent->child;
    if (child->sibling)
        child->sibling->parent_or_elder = child;
    child->parent_or_elder = parent;
    parent->child = child;
    return parent;
}

static struct timer *pop_sibling(struct timer **first)
{
    struct timer *timer = *first;
    if (timer) {
        *first = timer->sibling;
        timer->sibling = timer->parent_or_elder = NULL;
    }
    return timer;
}

/* Pairs from the left, then melds from the right, which is what keeps the heap shallow. */
static struct timer *meld_siblings(struct timer *first)
{
    struct timer *pairs = NULL;
    while (first) {
        struct timer *left = pop_sibling(&first);
        struct timer *pair = meld(left, pop_sibling(&first));
        pair->sibling = pairs;
        pairs = pair;
    }
    struct timer *root = NULL;
    while (pairs)
        root = meld(root, pop_sibling(&pairs));
    return root;
}

void timer_heap_insert(struct timer **root, struct timer *timer)
{
    timer->child = timer->sibling = timer->parent_or_elder = NULL;
    *root = meld(*root, timer);
}

void timer_heap_remove(struct timer **root, struct timer *timer)
{
    struct timer *children = meld_siblings(timer->child);
    if (timer == *root) {
        *root = children;
        return;
    }
    struct timer *above = timer->parent_or_elder;
    if (above->child == timer)
        above->child = timer->sibling;
    else
        above->sibling = timer->sibling;
    if (timer->sibling)
        timer->sibling->parent_or_elder = above;
    *root = meld(*root, children);
}
