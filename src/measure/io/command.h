#pragma once

/* Takes the words after `nonic io`, and returns the exit status. */
int io_command(char **words);
