#include "agent/cm_ids.h"

#include "agent/member.h"
#include "base/clock.h"

#include <stdlib.h>

/* A slot lies within one page, and the kernel does not cut a write short inside a page. So even
 * SIGKILL leaves each record whole, old or new. */
#define SLOT_SIZE 1024

#define FIRST_NEWS_PAUSE (250 * MICROSECOND)
#define LONGEST_NEWS_PAUSE (256 * MILLISECOND)

/* Only the current agent reads or writes these. A free slot is zero. */
struct record {
    struct cm_connection connection;
    struct cm_binding binding;
    struct cm_history history;
};

_Static_assert(sizeof(struct record) <= SLOT_SIZE, "a record fits its slot");

static struct cm_notice next_notice(const struct cm_id *id)
{
    const struct cm_history *history = &id->history;
    struct cm_notice notice = {.id = cm_id_number(id),
                               .listener = history->listener,
                               .sequence = id->events_sent,
                               .event = history->events[id->events_sent].event,
                               .status = history->events[id->events_sent].status};
    notice.mad = notice.event == CM_EVENT_REJECTED ? history->rejection : history->opening;
    return notice;
}

/* A member whose socket is full is busy or stopped, so it is tried less and less often. */
static void send_news(struct timer *timer)
{
    struct member *member = container_of(timer, struct member, ids.news_timer);
    struct cm_ids *ids = &member->ids;
    while (member->client && !list_is_empty(&ids->with_news)) {
        struct cm_id *id = container_of(ids->with_news.next, struct cm_id, news_link);
        struct cm_notice notice = next_notice(id);
        struct message message = {.kind = NOTICE_CM};
        message_set_body(&message, &notice, sizeof(notice));
        if (message_send(member->notice_fd, &message, NULL) != 0) {
            service_arm(timer, clock_now() + ids->news_pause);
            ids->news_pause = min_u64(2 * ids->news_pause, LONGEST_NEWS_PAUSE);
            return;
        }
        ids->news_pause = FIRST_NEWS_PAUSE;
        if (++id->events_sent == id->history.event_count)
            list_remove(&id->news_link);
    }
}

void cm_ids_send_news(struct cm_ids *ids)
{
    send_news(&ids->news_timer);
}

static void announce_news(struct cm_id *id)
{
    struct cm_ids *ids = &id->owner->ids;
    if (id->events_sent == id->history.event_count || !list_is_empty(&id->news_link))
        return;
    bool is_first = list_is_empty(&ids->with_news);
    list_append(&ids->with_news, &id->news_link);
    if (is_first)
        cm_ids_send_news(ids);
}

void cm_ids_init(struct cm_ids *ids)
{
    *ids = (struct cm_ids){.news_timer.expired = send_news, .news_pause = FIRST_NEWS_PAUSE};
    list_init(&ids->all);
    list_init(&ids->with_news);
}

void cm_ids_finish(struct cm_ids *ids)
{
    service_cancel(&ids->news_timer);
    free(ids->free_slots);
}

static bool add_slot(struct cm_ids *ids)
{
    uint32_t count = ids->slot_count;
    if (count == CM_IDS_MAX)
        return false;
    if (count == 0 || count == next_power_of_two(count)) {
        uint32_t *larger = reallocarray(ids->free_slots, 2 * (size_t)count + 1, sizeof(*larger));
        if (!larger)
            return false;
        ids->free_slots = larger;
    }
    ids->free_slots[ids->free_count++] = ids->slot_count++;
    return true;
}

struct cm_id *cm_id_create(struct member *owner)
{
    struct cm_ids *ids = &owner->ids;
    struct cm_id *id = ids->free_count || add_slot(ids) ? calloc(1, sizeof(*id)) : NULL;
    if (!id)
        return NULL;
    id->owner = owner;
    id->owner_token = owner->token;
    id->slot = ids->free_slots[--ids->free_count];
    list_append(&ids->all, &id->link);
    list_init(&id->news_link);
    list_init(&id->callers);
    list_init(&id->caller_link);
    list_init(&id->doubt_link);
    return id;
}

/* A failure costs nothing until this agent dies. */
static void write_record(const struct cm_id *id, const struct record *record)
{
    (void)!pwrite(id->owner->state_fd, record, sizeof(*record), (off_t)id->slot * SLOT_SIZE);
}

void cm_id_disown(struct cm_id *id)
{
    static const struct record nothing;
    struct cm_ids *ids = &id->owner->ids;
    write_record(id, &nothing);
    ids->free_slots[ids->free_count++] = id->slot;
    list_remove(&id->link);
    list_remove(&id->news_link);
    list_remove(&id->caller_link);
    id->owner = NULL;
}

void cm_id_save(struct cm_id *id)
{
    write_record(id, &(struct record){id->endpoint.connection, id->port.binding, id->history});
}

void cm_id_record(struct cm_id *id, const struct cm_step *step, const struct cm_mad *cause)
{
    struct cm_history *history = &id->history;
    if (step->event && history->event_count < CM_EVENTS_MAX) {
        history->events[history->event_count].event = step->event;
        history->events[history->event_count++].status = step->status;
        if (step->event == CM_EVENT_REJECTED)
            history->rejection = *cause;
        else if (step->event == CM_EVENT_REQUEST || step->event == CM_EVENT_RESPONSE)
            history->opening = *cause;
    }
    cm_id_save(id);
    announce_news(id);
}

static bool is_in_use(const struct record *record)
{
    return record->connection.local_id && record->connection.state <= CM_UNCONNECTED &&
           record->history.event_count <= CM_EVENTS_MAX;
}

static struct cm_id *revive(struct member *member, const struct record *record)
{
    struct cm_id *id = cm_id_create(member);
    if (!id)
        return NULL;
    id->endpoint.connection = record->connection;
    id->port.binding = record->binding;
    id->history = record->history;
    if (record->history.serial > member->ids.last_serial) {
        member->ids.last_serial = record->history.serial;
        member->ids.last_id = cm_id_number(id);
    }
    announce_news(id);
    return id;
}

void cm_ids_load(struct member *member, void (*loaded)(struct cm_id *id))
{
    struct record record;
    for (off_t offset = 0;
         pread(member->state_fd, &record, sizeof(record), offset) == sizeof(record) &&
         add_slot(&member->ids);
         offset += SLOT_SIZE) {
        /* The slot just added is the one that a new id takes. */
        struct cm_id *id = is_in_use(&record) ? revive(member, &record) : NULL;
        if (id)
            loaded(id);
    }
}
