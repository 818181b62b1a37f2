#pragma once

/* Takes the words after `nonic bench`, and returns the exit status. */
int bench_command(char **words);
