#pragma once

/* Takes the words after `nonic ping`, and returns the exit status. */
int ping_command(char **words);
