/* Shared memory with store buffers, and death. Define CELLS and WRITERS first; writers are numbered
 * from 0, and those below MORTALS may die.
 *
 * A store waits in its writer's buffer for any length of time, where only that writer sees it. A
 * relaxed store may overtake stores to other cells, and a release store overtakes nothing. Loads are
 * not reordered. A dead writer's stores still land. */

#define BUFFER 3

typedef Buffer {
    byte count;
    byte cell[BUFFER];
    byte value[BUFFER];
    bool is_release[BUFFER]
};

byte memory[CELLS];
Buffer buffers[WRITERS];
bool dead[WRITERS];
hidden byte scan;

#define is_drained(who) (buffers[who].count == 0)
/* What a file lock or a robust mutex tells. */
#define is_gone(who) (dead[who] && is_drained(who))

inline push(who, where, what, release)
{
    d_step {
        buffers[who].count < BUFFER;
        buffers[who].cell[buffers[who].count] = where;
        buffers[who].value[buffers[who].count] = what;
        buffers[who].is_release[buffers[who].count] = release;
        buffers[who].count++
    }
}

#define store_relaxed(who, where, what) push(who, where, what, false)
#define store_release(who, where, what) push(who, where, what, true)
#define full_barrier(who) is_drained(who)

/* A read-modify-write or a system call: one step, after all earlier stores. */
#define locked(who, steps) d_step { is_drained(who); steps; skip }

#define holds(who, i, where) (buffers[who].count > i && buffers[who].cell[i] == where)
#define load(who, where)                           \
    (holds(who, 2, where) -> buffers[who].value[2] : \
    (holds(who, 1, where) -> buffers[who].value[1] : \
    (holds(who, 0, where) -> buffers[who].value[0] : memory[where])))

#define may_overtake(who, i)                                              \
    (buffers[who].count > i && !buffers[who].is_release[i] &&             \
     buffers[who].cell[i] != buffers[who].cell[0] &&                      \
     (i == 1 || buffers[who].cell[i] != buffers[who].cell[1]))

inline land(who, first)
{
    memory[buffers[who].cell[first]] = buffers[who].value[first];
    buffers[who].count--;
    for (scan : first .. BUFFER - 2) {
        buffers[who].cell[scan] = buffers[who].cell[scan + 1];
        buffers[who].value[scan] = buffers[who].value[scan + 1];
        buffers[who].is_release[scan] = buffers[who].is_release[scan + 1]
    }
    buffers[who].cell[BUFFER - 1] = 0;
    buffers[who].value[BUFFER - 1] = 0;
    buffers[who].is_release[BUFFER - 1] = false
}

/* These come first, so the writers' process ids follow on from WRITERS. */
active [WRITERS] proctype processor()
{
    byte entry;
    do
    :: atomic {
        if
        :: !is_drained(_pid)
        :: may_overtake(_pid, 1) -> entry = 1
        :: may_overtake(_pid, 2) -> entry = 2
        fi;
        d_step { land(_pid, entry); entry = 0 }
    }
    od
}

#define ME (_pid - WRITERS)

/* Runs `steps`, but stops for good before any one of them once `killer` has struck. */
#define mortal(steps) { steps } unless { dead[ME] }

/* Write this after the writers. The kill may come at any time, or never. */
#define KILLER                                \
    active [MORTALS] proctype killer()        \
    {                                         \
        if                                    \
        :: dead[_pid - 2 * WRITERS] = true    \
        :: skip                               \
        fi                                    \
    }
