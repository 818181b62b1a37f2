#include "measure/io/protocol.h"

enum {
    DESCRIPTOR_SIZE = 21,
    FIELD_SIZE = 9,
    WIRE_TYPE_FIXED64 = 1,
};

void workspace_encode(uint8_t to[WORKSPACE_SIZE], const struct workspace *workspace)
{
    memset(to, 0, WORKSPACE_SIZE);
    memcpy(to, &workspace->flush_slots, 2); /* fio sends it in the host's order. */
    to[2] = workspace->writes_are_direct;
    to[3] = DESCRIPTOR_SIZE;
    put_little_endian(to + 4, 8, workspace->address);
    put_little_endian(to + 12, 8, workspace->length);
    put_little_endian(to + 20, 4, workspace->key);
    to[24] = workspace->usage;
}

bool workspace_decode(const uint8_t from[WORKSPACE_SIZE], struct workspace *workspace)
{
    *workspace = (struct workspace){
        .writes_are_direct = from[2],
        .address = get_little_endian(from + 4, 8),
        .length = get_little_endian(from + 12, 8),
        .key = (uint32_t)get_little_endian(from + 20, 4),
        .usage = from[24],
    };
    memcpy(&workspace->flush_slots, from, 2);
    return from[3] == DESCRIPTOR_SIZE && workspace->usage != 0;
}

static uint8_t tag_of(unsigned field)
{
    return (uint8_t)(field << 3 | WIRE_TYPE_FIXED64);
}

static void put_field(uint8_t *to, unsigned field, uint64_t value)
{
    to[0] = tag_of(field);
    put_little_endian(to + 1, 8, value);
}

static bool get_field(const uint8_t *from, unsigned field, uint64_t *value)
{
    *value = get_little_endian(from + 1, 8);
    return from[0] == tag_of(field);
}

void gpspm_encode_request(uint8_t to[GPSPM_REQUEST_SIZE], struct gpspm_request request)
{
    put_field(to, 1, request.offset);
    put_field(to + FIELD_SIZE, 2, request.length);
    put_field(to + 2 * FIELD_SIZE, 3, request.context);
}

bool gpspm_decode_request(const uint8_t *from, size_t length, struct gpspm_request *request)
{
    return length == GPSPM_REQUEST_SIZE && get_field(from, 1, &request->offset) &&
           get_field(from + FIELD_SIZE, 2, &request->length) &&
           get_field(from + 2 * FIELD_SIZE, 3, &request->context);
}

size_t gpspm_encode_response(uint8_t *to, struct gpspm_response response)
{
    if (response.error)
        put_field(to, 2, (uint64_t)response.error);
    else
        put_field(to, 1, response.context);
    return FIELD_SIZE;
}

bool gpspm_decode_response(const uint8_t *from, size_t length, struct gpspm_response *response)
{
    *response = (struct gpspm_response){0};
    if (length != FIELD_SIZE)
        return false;
    if (get_field(from, 1, &response->context))
        return true;
    uint64_t error = 0;
    bool is_refusal = get_field(from, 2, &error);
    *response = (struct gpspm_response){.error = (int)error};
    return is_refusal && response->error != 0;
}

void fio_encode(uint8_t to[FIO_MESSAGE_SIZE], const struct fio_message *message)
{
    memset(to, 0, FIO_MESSAGE_SIZE);
    put_big_endian(to, 4, message->mode);
    put_big_endian(to + 4, 4, message->buffer_count);
    put_big_endian(to + 8, 4, message->block_size);
    for (size_t i = 0; i < message->buffer_count; i++)
        put_remote_buffer(to + 16 + i * REMOTE_BUFFER_SIZE, message->buffers[i]);
}

bool fio_decode(const uint8_t *from, size_t length, struct fio_message *message)
{
    if (length != FIO_MESSAGE_SIZE)
        return false;
    message->mode = (uint32_t)get_big_endian(from, 4);
    message->buffer_count = (uint32_t)get_big_endian(from + 4, 4);
    message->block_size = (uint32_t)get_big_endian(from + 8, 4);
    for (size_t i = 0; i < FIO_BUFFERS_MAX; i++)
        message->buffers[i] = get_remote_buffer(from + 16 + i * REMOTE_BUFFER_SIZE);
    return message->buffer_count <= FIO_BUFFERS_MAX;
}
