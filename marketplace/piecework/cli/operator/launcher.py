"""Running a marketplace in the foreground until it is told to stop."""

import asyncio
import logging
import os
import re
import secrets
import shlex
import signal
import socket
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import click

from piecework.cli.doctor.variables import unknown_variables
from piecework.cli.operator.examples import CUSTOMER, ExampleSetup, serving_examples
from piecework.private_files import write_private
from piecework.server.accounts.authentication import OPERATOR
from piecework.server.billing.stripe import payment_setup
from piecework.server.bus.authority import new_deployment
from piecework.server.db.schema import release
from piecework.server.embedded.daemon import LOOPBACK, CannotStart, free_port
from piecework.server.embedded.services import Services, embedded_services, refuse_home_in_use
from piecework.server.main import extra_workers, keep_serving, listen, serving, url_of
from piecework.server.marketplace import Marketplace
from piecework.server.monitoring.worker_group import WorkerSlot
from piecework.server.processes import freeze_heap, run_until_signalled
from piecework.server.settings import Settings
from piecework.server.telemetry.logs import start_logging
from piecework_schemas.documents.reader import text_of
from piecework_schemas.errors import Conflict, InvalidRequest, quoted

log = logging.getLogger(__name__)

_OPERATOR_KEY = "PIECEWORK_OPERATOR_KEY"
_NATS_PORT_OFFSET = 1_000
_INTERACTIVE_LOGGING = {"PIECEWORK_LOG_FORMAT": "text", "PIECEWORK_LOG_LEVEL": "warning"}


@dataclass(frozen=True)
class Proxy:
    """The TLS proxy on this machine, through which customers and remote agents reach `up`."""

    url: str
    #: Where NATS listens for it, by WebSocket.
    nats_port: int

    @classmethod
    def of(cls, url: str, port: int, nats_port: int | None) -> "Proxy":
        if not re.fullmatch(r"https?://[^\s/?#@,]+(/[^\s?#,]*)?", url := url.strip()):
            raise InvalidRequest(
                f"--public-url (PIECEWORK_PUBLIC_URL): {quoted(url)} is not an address like "
                "https://market.example"
            )
        usual = port + _NATS_PORT_OFFSET if 0 < port < 65_536 - _NATS_PORT_OFFSET else free_port()
        return cls(url.rstrip("/"), nats_port or usual)

    def added_to(self, environment: Mapping[str, str]) -> dict[str, str]:
        defaults = {
            "PIECEWORK_NATS_PUBLIC_URL": f"ws{self.url.removeprefix('http')}/nats",
            "PIECEWORK_TRUSTED_PROXIES": LOOPBACK,
        }
        given = {name: text for name, text in environment.items() if text.strip()}
        return defaults | given | {"PIECEWORK_PUBLIC_URL": self.url}

    def instructions(self, local_url: str) -> str:
        return (
            f"\nIn public at {self.url}, once your proxy sends /nats to {LOOPBACK}:{self.nats_port}"
            f"\nand all else to {local_url.removeprefix('http://')}."
        )


def run_server(home: Path, host: str, port: int, workers: int) -> None:
    settings, slot = _configure(home, os.environ), WorkerSlot.first_of(workers)

    @asynccontextmanager
    async def beside(first: Marketplace) -> AsyncIterator[None]:
        async with extra_workers(first, listener):
            _announce(url_of(listener), home)
            click.echo(f"\n{payment_setup(settings, first.shared.current).summary}")
            log.info("Piecework %s is serving at %s", release(), url_of(listener))
            yield

    with listen(host, port) as listener:
        run_until_signalled(partial(keep_serving, settings, listener, slot, beside=beside))
    log.info("Stopped")


def run_embedded(
    home: Path, port: int, workers: int, proxy: Proxy | None, *, with_examples: bool
) -> None:
    async def main(listener: socket.socket, services: Services, stop: asyncio.Event) -> None:
        welcome = partial(_welcome, url_of(listener), home, proxy)
        async with local_marketplace(
            home, listener, services, workers, with_examples, welcome, proxy
        ):
            await freeze_heap()
            await _until_stopped(stop, services.failure)

    with _listen_for(home, port) as listener, embedded(home, proxy) as services:
        run_until_signalled(partial(main, listener, services))


def _listen_for(home: Path, port: int) -> socket.socket:
    """If the home is in use as well, report that, since another port would not help."""
    try:
        return listen(LOOPBACK, port)
    except Conflict:
        refuse_home_in_use(home)
        raise


@contextmanager
def embedded(
    home: Path, proxy: Proxy | None = None, *, quietly: bool = False
) -> Iterator[Services]:
    # Until the event loop takes signals over, SIGTERM must unwind the stack as Ctrl-C does.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    report = (lambda _: None) if quietly else partial(click.echo, err=True)
    with embedded_services(home, report, proxy.nats_port if proxy else None) as services:
        yield services


@asynccontextmanager
async def local_marketplace(
    home: Path,
    listener: socket.socket,
    services: Services,
    workers: int,
    with_examples: bool,
    welcome: Callable[[Marketplace, ExampleSetup | None], Awaitable[None]] | None = None,
    proxy: Proxy | None = None,
) -> AsyncIterator[ExampleSetup | None]:
    embedded_settings = {
        "PIECEWORK_DATABASE_URL": services.database_url,
        "PIECEWORK_NATS_URL": services.nats_url,
        "PIECEWORK_NATS_ACCOUNT_SEED": services.nats_account_seed,
    }
    environment = _INTERACTIVE_LOGGING | dict(os.environ) | embedded_settings
    settings = _configure(home, proxy.added_to(environment) if proxy else environment)
    slot = WorkerSlot.first_of(workers)
    examples = serving_examples(home, url_of(listener), settings.operator_key)
    async with (
        serving(settings, listener, is_open=False, slot=slot) as market,
        examples if with_examples else nullcontext() as setup,
        extra_workers(market, listener),
    ):
        market.is_open = True
        if welcome:
            await welcome(market, setup)
        yield setup


def write_nats_config(folder: Path) -> None:
    config, seed = folder / "nats.conf", folder / "account.seed"
    if config.exists() or seed.exists():
        raise CannotStart(f"{folder} has NATS keys already, and they are never replaced.")
    deployment = new_deployment()
    with _writing_to(folder):
        write_private(seed, deployment.account_seed + "\n")
        write_private(config, deployment.server_config)
    click.echo(f"Start NATS with {config}, and give each server the seed in {seed}")
    click.echo("as PIECEWORK_NATS_ACCOUNT_SEED. Add your listen address and TLS to the first.")


def _configure(home: Path, environment: Mapping[str, str]) -> Settings:
    """Read the settings and start logging.

    A misspelt variable is only a warning, since it may be a setting of a newer release.
    """
    misspelt = [each.detail for each in unknown_variables(environment) if each.status == "fault"]
    try:
        settings = _settings(home, environment)
    except InvalidRequest as refusal:
        raise InvalidRequest(" ".join([refusal.detail, *misspelt])) from None
    start_logging(settings)
    for detail in misspelt:
        log.warning("%s", detail)
    return settings


def _settings(home: Path, environment: Mapping[str, str]) -> Settings:
    key = environment.get(_OPERATOR_KEY) or _stored_key(home / "operator.key")
    return Settings.from_environment(
        {**environment, _OPERATOR_KEY: key, "PIECEWORK_HOME": str(home.absolute())}
    )


def _stored_key(path: Path) -> str:
    with _writing_to(path.parent):
        if not path.exists():
            write_private(path, f"pw_{secrets.token_hex(32)}\n")
        saved = path.read_bytes()
    try:
        return text_of(saved, CannotStart).strip()
    except CannotStart as fault:
        raise CannotStart(f"{path}: {fault.detail}") from None


@contextmanager
def _writing_to(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise CannotStart(f"Cannot write to {folder}: {error.strerror}.") from None


def _announce(url: str, home: Path) -> None:
    click.secho(f"Piecework is up at {url}. Ctrl-C stops it.", bold=True)
    stored_key = f"$(cat {shlex.quote(str(home / 'operator.key'))})"
    key = f"${_OPERATOR_KEY}" if os.environ.get(_OPERATOR_KEY) else stored_key
    click.echo(f"\nAs the operator:\n  export PIECEWORK_URL={url} PIECEWORK_API_KEY={key}")
    click.echo("  piecework accounts create alice")


async def _welcome(
    url: str, home: Path, proxy: Proxy | None, market: Marketplace, setup: ExampleSetup | None
) -> None:
    """`serve` prints no sign-in link, since its output ends up in logs."""
    _announce(url, home)
    if proxy:
        click.echo(proxy.instructions(url))
    if setup:
        click.echo("\n".join(["", *setup.lines]))
    click.echo(f"\n{payment_setup(market.settings, market.shared.current).summary}")
    click.secho("\nIn a browser, each link once (piecework web link makes more):", bold=True)
    for name in (CUSTOMER, OPERATOR.account_name) if setup else (OPERATOR.account_name,):
        link = await market.sign_in.link_for(market.authenticator.operator, name, url)
        click.echo(f"  As {name}: {link.url}")


async def _until_stopped(stop: asyncio.Event, failure: Callable[[], str | None]) -> None:
    while not stop.is_set():
        if reason := failure():
            raise CannotStart(reason)
        with suppress(TimeoutError):
            await asyncio.wait_for(stop.wait(), 1)
