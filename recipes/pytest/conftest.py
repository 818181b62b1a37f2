"""Fixtures for RDMA tests. Run them with: nonic run --check -- pytest"""

import subprocess
import uuid
from collections.abc import Callable, Iterator

import pytest


@pytest.fixture
def start() -> Iterator[Callable[..., "subprocess.Popen[str]"]]:
    """Starts programs in a fabric of this test's own, so that parallel tests can share ports."""
    fabric = f"pytest-{uuid.uuid4().hex}"
    started: list[subprocess.Popen[str]] = []

    def start_program(*command: str, fault: str = "none") -> "subprocess.Popen[str]":
        program = subprocess.Popen(
            ["nonic", "run", "--fabric", fabric, "--fault", fault, "--", *command],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        started.append(program)
        return program

    yield start_program
    for program in started:
        with program:
            program.kill()
