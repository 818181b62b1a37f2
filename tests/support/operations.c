#include "support/operations.h"

#include "support/traffic.h"

static void send_one_way(const struct endpoint *from, const struct endpoint *to)
{
    const size_t size = from->buffer.size;
    fill(&from->buffer, 0, size, 1);
    post_write(from, 1, sge_at(&from->buffer, 0, size), remote_at(&to->buffer, 0));
    expect_send(from, 1, IBV_WC_SUCCESS);
    expect_pattern(&to->buffer, 0, size, 1);

    fill(&to->buffer, 0, size, 2000);
    post_read(from, 2, sge_at(&from->buffer, 0, size), remote_at(&to->buffer, 0));
    expect_send(from, 2, IBV_WC_SUCCESS);
    expect_pattern(&from->buffer, 0, size, 2000);

    fill(&from->buffer, 0, size, 3000);
    post_receive(to, 3, sge_at(&to->buffer, 0, size));
    post_send(from, 3, sge_at(&from->buffer, 0, size));
    expect_send(from, 3, IBV_WC_SUCCESS);
    expect_receive(to, 3, IBV_WC_SUCCESS);
    expect_pattern(&to->buffer, 0, size, 3000);

    store_word(&to->buffer, 0, 40);
    post(from, .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .id = 4, .local = sge_at(&from->buffer, 0, 8),
         .remote = remote_at(&to->buffer, 0), .compare_add = 2);
    expect_send(from, 4, IBV_WC_SUCCESS);
    assert_int_equal(load_word(&from->buffer, 0), 40);
    assert_int_equal(load_word(&to->buffer, 0), 42);
}

void expect_operations_between(const struct endpoint *a, const struct endpoint *b)
{
    send_one_way(a, b);
    send_one_way(b, a);
}

void expect_all_operations(struct peer *first, struct peer *second)
{
    struct endpoint a = endpoint_open(first, .buffer_skew = 1000);
    struct endpoint b = endpoint_open(second, .buffer_skew = 1000);
    connect_pair(&a, &b);
    expect_operations_between(&a, &b);
}
