/* Across hosts each side tells what it knows. */
#include "check/messages.h"
#include "hosts/two_hosts.h"

static void the_responder_tells_its_half(void)
{
    struct endpoint near;
    struct endpoint far;
    open_connected(&near, &far, set_up(), IBV_QPT_RC);
    listen_to_messages();
    post_write(&far, 1, sge_at(&far.buffer, 0, 8), remote_at(&near.buffer, near.buffer.size - 6));
    struct ibv_wc wc = next_completion(far.owner, far.send_cq);
    expect_message("QP 0x* refused a request of QP 0x* at " FAR_IPV4
                   ": * ends 2 bytes past rkey *");
    assert_int_equal(wc.status, IBV_WC_REM_ACCESS_ERR);
    assert_int_equal(wc.vendor_err, 0x49);
}

static void the_requester_names_the_silent_host(void)
{
    struct endpoint near;
    struct endpoint far;
    open_pair(&near, &far, set_up(), IBV_QPT_RC);
    aim(&near, &far);
    near.attr.timeout = 8;
    bring_up(&near, IBV_QPS_RTS);
    listen_to_messages();
    post_send(&near, 1, NO_SGE);
    struct ibv_wc wc = next_completion(NULL, near.send_cq);
    expect_message("SEND * RETRY_EXC_ERR: QP 0x* at " FAR_IPV4 " never answered*");
    assert_int_equal(wc.vendor_err, 0x48);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(the_responder_tells_its_half),
        DEVICE_TEST(the_requester_names_the_silent_host),
    };
    return run_device_tests(tests, argc, argv);
}
