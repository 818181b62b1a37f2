/* Messages for the user. A correct program on a working host sees none. */
#pragma once

/* Writes "nonic: MESSAGE\n" to standard error in one call, with control characters escaped.
 * Keeps errno. */
void log_message(const char *format, ...) __attribute__((format(printf, 1, 2)));
