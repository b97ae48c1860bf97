"""A marketplace with its default settings, and an agent on it, each in a process of its own."""

import os
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import httpx

from piecework import Client
from piecework.server.embedded.services import embedded_services
from piecework_schemas import wire
from piecework_schemas.accounts import Audit

Process = subprocess.Popen[bytes]

_START_SECONDS = 300
_AUDIT_SECONDS = 900
#: What each capability of the benchmarks' agents costs, in micro-units.
_FEE = 1_000


@dataclass(frozen=True)
class Rig:
    url: str
    server_pid: int
    operator: Client
    operator_key: str
    customer_key: str
    customer_id: str
    seller_id: str

    @property
    def port(self) -> int:
        return urlsplit(self.url).port or 0

    def customer_keys(self, count: int) -> list[str]:
        """A key has a rate limit of its own. All of these draw on one wallet."""
        with Client(self.url, self.customer_key) as customer:
            return [customer.create_key(f"load {n}").api_key for n in range(count)]

    def audited_fees(self) -> int:
        """All that has been charged, from books that must balance and have no hold left."""
        with httpx.Client(timeout=_AUDIT_SECONDS, trust_env=False) as http:
            headers = {"Authorization": f"Bearer {self.operator_key}"}
            answer = http.get(f"{self.url}/v1/audit", headers=headers).raise_for_status()
        if not (books := wire.load(answer.content, Audit)).ok or books.held:
            raise SystemExit(f"The books are not sound: {books}")
        return books.earnings + books.platform

    def require_paid(self, steps: int, earlier_fees: int = 0) -> None:
        if (fees := self.audited_fees() - earlier_fees) != steps * _FEE:
            raise SystemExit(f"{steps:,} steps were answered, but {fees / _FEE:,} were charged.")
        print(f"The books balance, and hold exactly the {steps:,} steps that were answered")


@dataclass(frozen=True)
class Served(Rig):
    database_url: str


@contextmanager
def marketplace(**settings: str) -> Iterator[Rig]:
    with (
        TemporaryDirectory() as home,
        _server("up", home, **settings) as server,
        _stocked(*server) as rig,
    ):
        yield rig


@contextmanager
def served(prepare: Callable[[str], None] | None = None, **settings: str) -> Iterator[Served]:
    """One whose database can be reached. `prepare` gets its address, between two starts."""
    with TemporaryDirectory() as home, embedded_services(Path(home), print) as services:
        settings |= {
            "PIECEWORK_DATABASE_URL": services.database_url,
            "PIECEWORK_NATS_URL": services.nats_url,
            "PIECEWORK_NATS_ACCOUNT_SEED": services.nats_account_seed,
        }
        if prepare:
            with _server("serve", home, **settings):
                prepare(services.database_url)
        with _server("serve", home, **settings) as server, _stocked(*server) as rig:
            yield Served(**vars(rig), database_url=services.database_url)


@contextmanager
def _server(command: str, home: str, **settings: str) -> Iterator[tuple[str, int, str]]:
    """Its address, its process id and its operator's key."""
    port, operator_key = free_port(), secrets.token_hex(16)
    url, program = f"http://127.0.0.1:{port}", str(Path(sys.executable).with_name("piecework"))
    line = [program, command, "--home", home, "--port", str(port)]
    with running(line, PIECEWORK_OPERATOR_KEY=operator_key, **settings) as server:
        wait_until(lambda: answers(f"{url}/health"), server)
        yield url, server.pid, operator_key


@contextmanager
def _stocked(url: str, server_pid: int, operator_key: str) -> Iterator[Rig]:
    with Client(url, operator_key) as operator:
        seller, customer = operator.create_account("seller"), operator.create_account("customer")
        operator.credit("customer", "1000000", reason="Benchmark")
        agent = [sys.executable, "-m", "benchmarks.agent"]
        with running(agent, PIECEWORK_URL=url, PIECEWORK_API_KEY=seller.api_key) as instance:
            wait_until(lambda: is_on_sale(operator, "seller"), instance)
            yield Rig(
                url, server_pid, operator, operator_key, customer.api_key, customer.id, seller.id
            )


def is_on_sale(operator: Client, account: str) -> bool:
    listings = operator.request("GET", "/v1/agents", query={"account": account})["items"]
    return any(listing["available"] for listing in listings)


def running(command: list[str], **settings: str) -> AbstractContextManager[Process]:
    environment = {k: v for k, v in os.environ.items() if not k.startswith("PIECEWORK_")}
    return spawned(command, environment | settings)


@contextmanager
def spawned(command: list[str], environment: dict[str, str]) -> Iterator[Process]:
    process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)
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


def wait_until(condition: Callable[[], bool], process: Process) -> None:
    give_up_at = time.monotonic() + _START_SECONDS
    while not condition():
        if process.poll() is not None or time.monotonic() > give_up_at:
            raise SystemExit("A process of the benchmark did not start.")
        time.sleep(0.1)
