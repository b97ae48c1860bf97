"""Health checks for `piecework serve`: its settings, keys, database, NATS, files and address."""

import asyncio
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import urlsplit

from piecework.cli.doctor.client import check_health
from piecework.cli.doctor.database import check_database
from piecework.cli.doctor.machine import check_file_storage, check_port, check_writable_folder
from piecework.cli.doctor.results import CheckResult, fault, ok, run_check, skipped, warning
from piecework.cli.doctor.settings import PLACEHOLDERS, check_optional_parts, read_settings
from piecework.sdk.client.config import LOOPBACK, is_unencrypted
from piecework.server.bus.connection import Bus, require_confined
from piecework.server.settings import Settings
from piecework_schemas import limits


def check_serve(
    environment: Mapping[str, str], home: Path, host: str, port: int
) -> Iterator[CheckResult]:
    settings, results = read_settings(environment, home)
    yield from results
    if not environment.get("PIECEWORK_OPERATOR_KEY"):
        yield _stored_operator_key(home / "operator.key")
    yield check_port(host, port, may_be_ours=True)
    if settings.database_url != PLACEHOLDERS["PIECEWORK_DATABASE_URL"]:
        yield from asyncio.run(check_database(settings))
    if settings.nats_url != PLACEHOLDERS["PIECEWORK_NATS_URL"]:
        yield run_check("NATS", lambda: asyncio.run(_nats(settings)))
        yield from _nats_public_url(settings, host)
    yield check_file_storage(settings, environment)
    yield _public_url(settings, host)
    yield from check_optional_parts(settings)


def _stored_operator_key(file: Path) -> CheckResult:
    fix = "Choose another --home, or set PIECEWORK_OPERATOR_KEY."
    if not os.access(file, os.F_OK):
        if (found := check_writable_folder("Operator key", file.parent, fix)).status != "ok":
            return found
    elif not os.access(file, os.R_OK):
        return fault("Operator key", f"This user cannot read {file}. {fix}")
    return warning(
        "Operator key",
        f"It is kept in {file}, so a second machine would have another. "
        "Give every server the same PIECEWORK_OPERATOR_KEY.",
    )


async def _nats(settings: Settings) -> CheckResult:
    await require_confined(settings)
    bus = Bus(settings, "doctor")
    try:
        await bus.connect("doctor")
        max_bytes = bus.client.max_payload
    finally:
        await bus.close()
    if max_bytes < limits.NATS_MESSAGE_BYTES:
        return warning(
            "NATS",
            f"Its max_payload is {max_bytes:,} bytes, so larger inputs and results fail. "
            f"Set it to {limits.NATS_MESSAGE_BYTES}.",
        )
    return ok("NATS", f"It lets the server in, and carries {max_bytes:,} bytes a message.")


def _nats_public_url(settings: Settings, host: str) -> Iterator[CheckResult]:
    url = settings.nats_public_url or settings.nats_url
    fix = "Set PIECEWORK_NATS_PUBLIC_URL to where they reach NATS."
    if "@" in url and not settings.nats_public_url:
        yield fault("Agents", f"They cannot be told an address with a password in it. {fix}")
    elif _is_public(settings, host) and any(name in url for name in LOOPBACK):
        yield warning("Agents", f"They are sent to loopback, which no other machine has. {fix}")
    elif _is_public(settings, host) and not (_is_encrypted(url) or settings.nats_ca_file):
        yield warning(
            "Agents", "Their address is not tls:// or wss://, so inputs may travel in the clear."
        )


def _is_encrypted(url: str) -> bool:
    return "tls://" in url or "wss://" in url


def _is_public(settings: Settings, host: str) -> bool:
    return (urlsplit(settings.public_url or "").hostname or host) not in LOOPBACK


def _public_url(settings: Settings, host: str) -> CheckResult:
    if not (url := settings.public_url):
        unset = "Links lead to the address that each request came to."
        if settings.stripe_key or host not in LOOPBACK:
            return warning("Public URL", f"{unset} Behind a proxy, set PIECEWORK_PUBLIC_URL.")
        return skipped("Public URL", unset)
    return run_check("Public URL", lambda: _answers_at(url))


def _answers_at(url: str) -> CheckResult:
    if is_unencrypted(url):
        return warning("Public URL", f"{url} is not https, so keys travel in the clear. Add TLS.")
    if check_health(url)[0].status != "ok":
        return warning(
            "Public URL",
            f"No marketplace answers at {url} now. If yours is running, check its DNS and proxy.",
        )
    return ok("Public URL", f"{url} answers as a marketplace does.")
