/* The relay area at an XRC door, where requesters take turns and the first may die. A connected QP's
 * area is the case of one requester.
 *
 * Mirrors take_turn, relay_submit and relay_collect (local/relay_client.c), has_batch and relay_serve
 * (local/relay_server.c), and segment_send_mail (shm/segment.c). A requester that is told "busy" tries
 * again once that can have changed.
 *
 * Holds: the owner serves only whole batches, each at most once; a requester gets its own result; and
 * every living requester finishes. */

#ifdef LARGE
#define REQUESTERS 3
#define BATCHES 2
#else
#define REQUESTERS 2
#define BATCHES 2
#endif

#define OWNER REQUESTERS
#define WRITERS (REQUESTERS + 1)
#define MORTALS 1

#define SUBMITTED 0
#define RECORD 1
#define DATA 2
#define SERVED 3
#define CELLS 4

#include "machine.inc"

byte holder; /* One more than the requester whose turn it is. */
bool mail, doorbell;
byte finished[REQUESTERS], executed[REQUESTERS];

#define REQUEST (1 + ME + REQUESTERS * finished[ME])
#define RESULT(request) (100 + (request))

inline send_mail()
{
    locked(ME, mail = true);
    doorbell = true
}

inline request_all()
{
    do
    :: finished[ME] == BATCHES -> break
    :: d_step {
        finished[ME] < BATCHES && is_drained(ME) && (!holder || is_gone(holder - 1));
        holder = ME + 1
       }
       sequence = memory[SUBMITTED];
       if
#ifndef BROKEN_NO_WAIT
       :: memory[SERVED] != sequence ->
#ifndef BROKEN_NO_REMINDER
           send_mail();
#endif
           locked(ME, holder = 0);
           memory[SERVED] >= sequence
#endif
       :: else ->
           store_relaxed(ME, RECORD, REQUEST);
           store_relaxed(ME, DATA, REQUEST);
           store_release(ME, SUBMITTED, sequence + 1);
           send_mail();
           memory[SERVED] == sequence + 1;
           assert(memory[DATA] == RESULT(REQUEST));
           locked(ME, holder = 0; finished[ME]++)
       fi;
       sequence = 0
    od
}

active [REQUESTERS] proctype requester()
{
    byte sequence;
    mortal(request_all())
}

active proctype owner()
{
    byte sequence, request;
    bool has_mail;
    do
    :: d_step { doorbell; doorbell = false }
       locked(OWNER, has_mail = mail; mail = false);
       if
       :: has_mail && memory[SUBMITTED] != sequence ->
           sequence = memory[SUBMITTED];
           request = memory[RECORD];
           d_step {
               assert(request && load(OWNER, DATA) == request);
               assert((request - 1) / REQUESTERS == executed[(request - 1) % REQUESTERS]);
               executed[(request - 1) % REQUESTERS]++
           }
           store_relaxed(OWNER, DATA, RESULT(request));
#ifdef BROKEN_RELAXED_SERVED
           store_relaxed(OWNER, SERVED, sequence)
#else
           store_release(OWNER, SERVED, sequence)
#endif
       :: else
       fi;
       d_step { has_mail = false; request = 0 }
    od
}

KILLER

active proctype judge()
{
    timeout;
    d_step {
        for (scan : 0 .. REQUESTERS - 1) {
            assert(dead[scan] || finished[scan] == BATCHES)
        }
    }
}
