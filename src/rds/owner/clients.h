/* The links of the programs, and their requests. */
#pragma once

#include "rds/owner/ports.h"
#include "rds/shared/requests.h"

/* One process's use of one socket. */
struct client {
    struct source source;
    struct list link; /* In its port's list. */
    int fd;
    int memory; /* Its /proc/self/mem, or -1. */
    uint32_t number;
    struct port *port;
};

bool clients_open(int listener);

/* We have no port, and cannot serve the program that asked for one. A fresh owner might. */
bool clients_want_successor(void);

void client_close(struct client *client);

/* -1 if that client has gone or gave none. */
int client_memory(const struct port *port, uint32_t number);
