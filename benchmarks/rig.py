"""A marketplace with its default settings, and an agent on it, each in a process of its own."""

import os
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

from piecework import Client

_START_SECONDS = 300


@dataclass(frozen=True)
class Rig:
    url: str
    server_pid: int
    operator: Client
    customer_key: str


@contextmanager
def marketplace() -> Iterator[Rig]:
    port, operator_key = free_port(), secrets.token_hex(16)
    url, program = f"http://127.0.0.1:{port}", str(Path(sys.executable).with_name("piecework"))
    with (
        TemporaryDirectory() as home,
        running(
            [program, "up", "--home", home, "--port", str(port)],
            PIECEWORK_OPERATOR_KEY=operator_key,
        ) as server,
        Client(url, operator_key) as operator,
    ):
        wait_until(lambda: answers(f"{url}/health"), server)
        seller, customer = operator.create_account("seller"), operator.create_account("customer")
        operator.credit("customer", "1000000", reason="Benchmark")
        agent = [sys.executable, "-m", "benchmarks.agent"]
        with running(agent, PIECEWORK_URL=url, PIECEWORK_API_KEY=seller.api_key) as instance:
            wait_until(lambda: any(listing.available for listing in operator.listings()), instance)
            yield Rig(url, server.pid, operator, customer.api_key)


@contextmanager
def running(command: list[str], **settings: str) -> Iterator["subprocess.Popen[bytes]"]:
    environment = {k: v for k, v in os.environ.items() if not k.startswith("PIECEWORK_")}
    process = subprocess.Popen(command, env=environment | settings, stdout=subprocess.DEVNULL)
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def answers(url: str) -> bool:
    try:
        return httpx.get(url, trust_env=False).status_code < httpx.codes.INTERNAL_SERVER_ERROR
    except httpx.TransportError:
        return False


def wait_until(condition: Callable[[], bool], process: "subprocess.Popen[bytes]") -> None:
    give_up_at = time.monotonic() + _START_SECONDS
    while not condition():
        if process.poll() is not None or time.monotonic() > give_up_at:
            raise SystemExit("A process of the benchmark did not start.")
        time.sleep(0.1)
