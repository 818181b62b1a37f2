/* The agent's connections: letting our user's programs in, reading their requests, and closing
 * for good soon after the last one has gone. */
#pragma once

void door_open(int listener);

/* For the main thread. */
void door_await_closing(void);

struct client;

/* Ends a connection without a word to its member. */
void door_hang_up(struct client *client);
