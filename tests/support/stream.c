#include "support/stream.h"

static void collect(struct stream *stream)
{
    struct ibv_wc wcs[STREAM_WINDOW];
    int count = ibv_poll_cq(stream->from.send_cq, STREAM_WINDOW, wcs);
    assert_in_range(count, 0, stream->posted - stream->completed);
    for (int i = 0; i < count; i++) {
        assert_int_equal(wcs[i].wr_id, stream->completed++);
        if (stream->status == IBV_WC_SUCCESS)
            stream->status = wcs[i].status;
        else
            assert_int_equal(wcs[i].status, IBV_WC_WR_FLUSH_ERR);
        stream->succeeded += wcs[i].status == IBV_WC_SUCCESS;
    }
}

bool stream_step(struct stream *stream)
{
    while (stream->posted - stream->completed < STREAM_WINDOW) {
        stream->request.id = stream->posted++;
        stream->request.immediate = (uint32_t)stream->request.id;
        post_request(&stream->from, stream->request);
    }
    collect(stream);
    return stream->status == IBV_WC_SUCCESS;
}

static bool makes_progress(struct stream *stream)
{
    uint64_t before = stream->completed;
    stream_step(stream);
    return stream->completed != before;
}

void stream_advance(struct stream *stream, uint64_t count)
{
    for (uint64_t goal = stream->completed + count; stream->completed < goal;) {
        WAIT_UNTIL(makes_progress(stream));
        assert_int_equal(stream->status, IBV_WC_SUCCESS);
    }
}

void stream_drain(struct stream *stream)
{
    WAIT_UNTIL((collect(stream), stream->completed == stream->posted));
}

void stream_until_failure(void *argument)
{
    struct stream *stream = argument;
    while (stream->status == IBV_WC_SUCCESS)
        WAIT_UNTIL(makes_progress(stream));
    stream_drain(stream);
}
