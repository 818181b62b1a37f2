"""Tests of code in this process, through pyverbs, and of programs that it starts."""

import time
from collections.abc import Callable
from subprocess import Popen

import pytest
from pyverbs.device import Context
from pyverbs.enums import IBV_ACCESS_LOCAL_WRITE, IBV_ACCESS_REMOTE_WRITE
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.pyverbs_error import PyverbsRDMAError

Start = Callable[..., Popen[str]]


def test_remote_write_needs_local_write() -> None:
    with Context(name="nonic0") as context, PD(context) as pd:
        with MR(pd, 4096, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE) as region:
            assert region.rkey != 0
        with pytest.raises(PyverbsRDMAError):
            MR(pd, 4096, IBV_ACCESS_REMOTE_WRITE)


def ping(start: Start, fault: str) -> tuple[int, str]:
    """Runs a client, again if it comes before its server listens."""
    deadline = time.monotonic() + 30
    while True:
        client = start("nonic", "ping", "127.0.0.1", "--count", "20", fault=fault)
        output, _ = client.communicate(timeout=30)
        if "no server listens" not in output or time.monotonic() > deadline:
            return client.returncode, output


@pytest.mark.parametrize("fault", ["none", "drop=2%,reorder=2%,seed=1"])
def test_data_arrives(start: Start, fault: str) -> None:
    start("nonic", "ping", "--serve")
    status, output = ping(start, fault)
    assert status == 0, output


def test_a_broken_connection_is_reported(start: Start) -> None:
    start("nonic", "ping", "--serve")
    status, output = ping(start, "status=retry_exc_err@5")
    assert status == 1
    assert "retry" in output
