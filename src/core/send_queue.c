#include "core/send_queue.h"

#include <stdlib.h>
#include <string.h>

/* A slot is the request, a datagram's address, and the list of buffers. Inline data takes the place
 * of all buffers but the first, which points at it. */
#define ADDRESS_COPY_SIZE offsetof(struct ah, object)

static size_t address_size(const struct send_queue *queue)
{
    return queue->type_bit == 1U << IBV_QPT_UD ? ADDRESS_COPY_SIZE : 0;
}

bool send_queue_init(struct send_queue *queue, enum ibv_qp_type type,
                     const struct ibv_qp_cap *capacity, bool signal_all)
{
    *queue = (struct send_queue){
        .depth = capacity->max_send_wr,
        .max_sge = capacity->max_send_sge,
        .max_inline = capacity->max_inline_data,
        .type_bit = 1U << type,
        .signal_all = signal_all ? IBV_SEND_SIGNALED : 0,
        .mask = (uint32_t)next_power_of_two(capacity->max_send_wr) - 1,
    };
    size_t buffers = max_u64(queue->max_sge * sizeof(struct ibv_sge),
                             sizeof(struct ibv_sge) + queue->max_inline);
    queue->stride =
        (uint32_t)align_up(sizeof(struct ibv_send_wr) + address_size(queue) + buffers, 16);
    queue->ring = malloc(((size_t)queue->mask + 1) * queue->stride);
    return queue->ring;
}

void send_queue_release(struct send_queue *queue)
{
    free(queue->ring);
}

static void store_inline(struct ibv_send_wr *stored, const struct ibv_send_wr *wr)
{
    char *bytes = (char *)(stored->sg_list + 1);
    uint32_t length = 0;
    for (int i = 0; i < wr->num_sge; i++) {
        if (wr->sg_list[i].length)
            memcpy(bytes + length, pointer_from(wr->sg_list[i].addr), wr->sg_list[i].length);
        length += wr->sg_list[i].length;
    }
    stored->num_sge = 1;
    stored->sg_list[0] = (struct ibv_sge){(uintptr_t)bytes, length, 0};
}

void send_queue_store(struct send_queue *queue, const struct ibv_send_wr *wr)
{
    struct ibv_send_wr *stored = send_queue_slot(queue, queue->posted++);
    char *tail = (char *)(stored + 1);
    *stored = *wr;
    stored->next = NULL;
    stored->sg_list = (void *)(tail + address_size(queue));
    if (address_size(queue))
        stored->wr.ud.ah = memcpy(tail, wr->wr.ud.ah, ADDRESS_COPY_SIZE);
    if (request_is_inline(wr))
        store_inline(stored, wr);
    else
        for (int i = 0; i < wr->num_sge; i++)
            stored->sg_list[i] = wr->sg_list[i];
}
