/* Descriptors that the library keeps for a long time, in a process that may close every number or
 * dup2 over the low ones. They are moved up, out of the way, and the hooks of close and dup2 leave
 * them alone. All but kept_fd and kept_in_place are safe in a signal handler. */
#pragma once

#include <stdbool.h>

/* Above what shells use, and well below the limit of select. */
#define KEPT_FLOOR 256

/* Takes over `fd`, and returns it under its new number. A negative one passes, with errno. Moving
 * drops the process's record locks on the file, so lock it afterwards. */
int kept_fd(int fd);

/* For a descriptor whose number the program chose. */
void kept_in_place(int fd);

bool is_kept(int fd);

/* The lowest kept descriptor in that range, or -1. */
int kept_first_in(unsigned first, unsigned last);

/* Ends the keeping. False if a raw system call has given the number to another file meanwhile. */
bool kept_release(int fd);
