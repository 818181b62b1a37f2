/* The settings of `nonic run`, which reach the library as NONIC_* variables. */
#pragma once

/* The ways into another process's memory, best first. */
enum memory_way {
    WAY_MAPPED,
    WAY_CROSS,
    WAY_RELAY,
};

#define FABRIC_NAME_MAX 48

struct options {
    char fabric[FABRIC_NAME_MAX + 1];
    enum memory_way memory; /* The best way that may be used. */
};

/* This process's settings, read from the environment on first use. NULL, after a message that
 * names it, if a variable has a bad value. */
const struct options *options_get(void);
