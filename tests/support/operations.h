/* A write, a read, a send and an atomic in each direction, with every byte compared. */
#pragma once

#include "support/endpoint.h"

/* The endpoints are connected and idle, and their buffers are equally long. */
void expect_operations_between(const struct endpoint *a, const struct endpoint *b);

/* On new endpoints whose buffers begin and end in partial pages, which cannot be mapped. */
void expect_all_operations(struct peer *first, struct peer *second);
