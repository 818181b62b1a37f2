#include "roce/train.h"

#include "base/compiler.h"
#include "base/profile.h"

#define PKEY_FULL_MEMBER 0x8000U

void roce_train_start(struct roce_train *train, const void *bytes, size_t length,
                      size_t segment_size)
{
    train->rest = bytes;
    train->remaining = length;
    train->segment_size = segment_size ? segment_size : length;
    train->checker.ip_id = 0; /* Right for a batch of ours that arrived whole. */
}

bool roce_train_next(struct roce_train *train, struct roce_packet *packet,
                     struct roce_counters *counters)
{
    while (train->remaining) {
        const uint8_t *bytes = train->rest;
        size_t size = min_u64(train->remaining, train->segment_size);
        train->rest += size;
        train->remaining -= size;

        if (!packet_parse(packet, bytes, size)) {
            counters->dropped_malformed++;
        } else if (!icrc_check(&train->checker, &train->route, bytes, size)) {
            counters->dropped_icrc++;
        } else if ((packet->pkey | PKEY_FULL_MEMBER) != DEVICE_PKEY) {
            counters->dropped_pkey++;
        } else {
            train->checker.ip_id++;
            return true;
        }
    }
    return false;
}
