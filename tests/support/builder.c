#include "support/builder.h"

struct ibv_qp_ex *build_start(const struct endpoint *endpoint, uint64_t id)
{
    struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(endpoint->qp);
    if (!qp)
        fail_test("the QP is not an extended one");
    ibv_wr_start(qp);
    qp->wr_id = id;
    qp->wr_flags = IBV_SEND_SIGNALED;
    return qp;
}

static void begin(struct ibv_qp_ex *qp, const struct request *request)
{
    uint32_t rkey = request->remote.rkey;
    uint64_t address = request->remote.address;
    switch (request->opcode) {
    case IBV_WR_RDMA_WRITE:
        ibv_wr_rdma_write(qp, rkey, address);
        break;
    case IBV_WR_RDMA_WRITE_WITH_IMM:
        ibv_wr_rdma_write_imm(qp, rkey, address, request->immediate);
        break;
    case IBV_WR_SEND:
        ibv_wr_send(qp);
        break;
    case IBV_WR_SEND_WITH_IMM:
        ibv_wr_send_imm(qp, request->immediate);
        break;
    case IBV_WR_RDMA_READ:
        ibv_wr_rdma_read(qp, rkey, address);
        break;
    case IBV_WR_ATOMIC_CMP_AND_SWP:
        ibv_wr_atomic_cmp_swp(qp, rkey, address, request->compare_add, request->swap);
        break;
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
        ibv_wr_atomic_fetch_add(qp, rkey, address, request->compare_add);
        break;
    default:
        fail_test("opcode %d is not a basic one", request->opcode);
    }
}

void build_request(const struct endpoint *endpoint, struct request request)
{
    struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(endpoint->qp);
    qp->wr_id = request.id;
    qp->wr_flags = request.flags | (request.unsignalled ? 0 : IBV_SEND_SIGNALED);
    begin(qp, &request);
    if (endpoint->type == IBV_QPT_UD)
        ibv_wr_set_ud_addr(qp, endpoint->ah, endpoint->attr.dest_qp_num, endpoint->remote_qkey);
    if (endpoint->type == IBV_QPT_XRC_SEND)
        ibv_wr_set_xrc_srqn(qp, endpoint->remote_srqn);
    ibv_wr_set_sge(qp, request.local.lkey, request.local.addr, request.local.length);
}
