#include "base/random.h"

#include "base/clock.h"

#include <sys/random.h>

uint64_t random_seed(void)
{
    uint64_t seed = 0;
    if (syscall(SYS_getrandom, &seed, sizeof(seed), GRND_NONBLOCK) == sizeof(seed))
        return seed;
    seed = clock_now() ^ (uint64_t)getpid() << 32;
    return random_next(&seed);
}
