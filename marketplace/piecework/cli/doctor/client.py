"""Health checks for a customer's or seller's machine: the URL, the key, the clock and NATS."""

import asyncio
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

import httpx
import msgspec

from piecework.cli.doctor.results import (
    CheckResult,
    check_clock,
    fault,
    ok,
    run_check,
    skipped,
    warning,
)
from piecework.sdk.agent.nats_connection import NatsConnection
from piecework.sdk.client.config import http_options, is_unencrypted
from piecework.sdk.client.requests import listing_path
from piecework.sdk.client.saved_login import Login, effective_login, login_file
from piecework.sdk.client.sync_client import Client
from piecework_schemas import wire
from piecework_schemas.accounts import ALL_SCOPES, Account, OwnKey
from piecework_schemas.errors import PieceworkError, Unauthenticated
from piecework_schemas.listings import Listing
from piecework_schemas.manifests import NatsRuntime
from piecework_schemas.messages import Credentials, CredentialsRequest
from piecework_schemas.site import Site
from piecework_schemas.tasks import Problem

_ANSWER_SECONDS = 10
#: Standard Webhooks' tolerance.
_SIGNATURE_SECONDS = 300
_GET_A_KEY = "Save one with `piecework login URL`, or put one in PIECEWORK_API_KEY."


def check_client(environment: Mapping[str, str]) -> Iterator[CheckResult]:
    try:
        login = effective_login(environment)
        yield _login(environment, login)
        yield from (found := check_health(login.url))
    except PieceworkError as refusal:
        yield fault("Address", refusal.detail)
        return
    if found[0].status == "ok":
        yield from _check_key(login)


def check_health(url: str) -> list[CheckResult]:
    """Check that the marketplace answers, and then compare clocks if it sends its date."""
    try:
        with httpx.Client(**http_options(url, ""), timeout=_ANSWER_SECONDS) as http:
            answer = http.get("/health")
    except (httpx.HTTPError, OSError) as error:
        cause = str(error).rstrip(".") or type(error).__name__
        fix = "Start one with `piecework up`, or check the address."
        return [fault("Address", f"No marketplace answers at {_redacted(url)} ({cause}). {fix}")]
    found = [_health(_redacted(url), answer)]
    with suppress(ValueError, TypeError):
        theirs, harm = parsedate_to_datetime(answer.headers.get("Date")), "signed calls are refused"
        found.append(check_clock("the marketplace's", theirs, _SIGNATURE_SECONDS, harm))
    return found


def _health(url: str, answer: httpx.Response) -> CheckResult:
    with suppress(msgspec.DecodeError, UnicodeDecodeError):
        if answer.is_success and wire.load(answer.content, dict).get("status") == "ok":
            return ok("Address", f"A marketplace answers at {url}.")
        if answer.is_server_error:
            detail = wire.load(answer.content, Problem).detail
            return fault("Address", f"{url} is not ready: {detail} Wait, or tell its operator.")
    moved = answer.headers.get("Location", "").removesuffix("/health")
    fix = f"It points to {moved}." if moved else "Check the address."
    return fault(
        "Address", f"{url} answers HTTP {answer.status_code}, as no marketplace does. {fix}"
    )


def _login(environment: Mapping[str, str], login: Login) -> CheckResult:
    file = login_file(environment)
    with suppress(OSError):
        if file.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
            return warning("Login", f"Others may read your saved key. Run: chmod 600 {file}")
    if not login.api_key:
        return fault("Login", f"There is no key for {_redacted(login.url)}. {_GET_A_KEY}")
    if is_unencrypted(login.url):
        return warning(
            "Login", "The key travels in the clear. Use the marketplace's https address."
        )
    source = "PIECEWORK_API_KEY" if environment.get("PIECEWORK_API_KEY", "").strip() else file
    return ok("Login", f"The key is from {source}.")


def _check_key(login: Login) -> Iterator[CheckResult]:
    if not login.api_key:
        return
    try:
        with Client(login.url, login.api_key) as client:
            account, key = client.account(), client.request("GET", "/v1/key", OwnKey)
            yield _account(account, key, client.site())
            yield _scopes(key)
            yield run_check("NATS", lambda: _nats(client, account, key))
    except Unauthenticated as refusal:
        yield fault("Key", f"{refusal.detail} {_GET_A_KEY}")
    except PieceworkError as refusal:
        yield fault("Key", refusal.detail)


def _account(account: Account, key: OwnKey, site: Site) -> CheckResult:
    whose = f"It belongs to {account.name}"
    if account.suspension:
        fix = site.with_contact("Ask the operator.")
        return fault("Key", f"{whose}, who is suspended ({account.suspension}). {fix}")
    if "sell" in key.scopes and not account.admitted:
        fix = f"The operator runs: piecework oversight admit {account.name}"
        return warning("Key", f"{whose}, whose agents get only pinned tasks. {fix}")
    return ok("Key", f"{whose}.")


def _scopes(key: OwnKey) -> CheckResult:
    has = f"The key may {', '.join(key.scopes)}"
    if lacks := [scope for scope in ALL_SCOPES if scope not in key.scopes]:
        kind = warning if "read" in lacks else ok
        fix = "For one that may, run with a fuller key: piecework keys create NAME"
        return kind("Scopes", f"{has}, but not {', '.join(lacks)}. {fix}")
    return ok("Scopes", f"{has}.")


def _nats(client: Client, account: Account, key: OwnKey) -> CheckResult:
    """Log in as an instance would, but send no heartbeat, so that no work is assigned."""
    own = client.listings(account=account.name) if "sell" in key.scopes else ()
    if not (listing := next(filter(_is_on_nats, own), None)):
        return skipped("NATS", "It is tried with a key that may sell, once an agent is published.")
    asked = CredentialsRequest(listing.version)
    issued = client.request(
        "POST", listing_path(listing.name, "credentials"), Credentials, body=asked
    )
    try:
        asyncio.run(_log_in(issued))
    except PieceworkError as refusal:
        fix = "Let this machine reach it, or have the operator check PIECEWORK_NATS_PUBLIC_URL."
        return fault("NATS", f"{refusal.detail} {fix}")
    return ok("NATS", f"Agents can log in at {', '.join(issued.urls)}.")


def _is_on_nats(listing: Listing) -> bool:
    runtime = listing.runtime
    return isinstance(runtime, NatsRuntime) or getattr(runtime, "is_bridged", False)


async def _log_in(credentials: Credentials) -> None:
    async def ignore(_: object) -> None:
        return

    await (connection := NatsConnection(credentials)).open(ignore, ignore, ignore)
    await connection.close()


def _redacted(url: str) -> str:
    """The URL without any password."""
    scheme, slashes, rest = url.partition("://")
    return scheme + slashes + rest.rpartition("@")[2]
