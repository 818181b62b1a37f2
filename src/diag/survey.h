/* Asking a fabric's agent about its members, without becoming one or starting an agent. Calls
 * return 0 or an errno value. */
#pragma once

#include "fabric/message.h"

/* What comes with the reply to MESSAGE_SURVEY. A process that has not opened the device has no
 * segment. */
enum survey_descriptor {
    SURVEY_BOARD,
    SURVEY_BELL,
    SURVEY_SEGMENT,
};

/* ENOENT if the fabric has no agent, and so no programs. The caller closes the socket. */
int survey_open(int *socket);

/* Replaces the request with its reply. ETIMEDOUT if the agent is stopped, and EPROTO if it is of
 * another version. */
int survey_call(int socket, struct message *message, struct descriptors *received);
