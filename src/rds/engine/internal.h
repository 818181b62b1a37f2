#pragma once

#include "rds/engine/connection.h"

static inline struct rds_message *rds_message_of(struct list *link)
{
    return container_of(link, struct rds_message, link);
}

/* Settles the message unless that was done, and frees it. */
void rds_retire(struct rds_connection *connection, struct rds_message *message, enum rds_fate fate);

void rds_adopt_map(struct rds_connection *connection, const uint8_t bytes[RDS_MAP_SIZE]);
