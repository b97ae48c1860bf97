"""Fetches the web pages whose addresses a customer gives the playground in place of their HTML."""

import asyncio
from collections.abc import Sequence
from http import HTTPStatus

from piecework.server.accounts.callers import Caller
from piecework.server.accounts.passwords import count_try
from piecework.server.admission.tickets import release_slot
from piecework.server.clock import Clock
from piecework.server.db.database import Database
from piecework.server.fair_queue import FairSemaphore
from piecework_adapters.net.outbound import AddressRefused, Outbound, OutboundError, Response
from piecework_schemas import limits
from piecework_schemas.errors import InvalidInput, quoted
from piecework_schemas.text import NotText, decode, label_of

_HTML = ("text/html", "application/xhtml+xml")


class PageFetcher:
    def __init__(self, database: Database, outbound: Outbound, clock: Clock) -> None:
        self._database = database
        self._outbound = outbound
        self._clock = clock
        self._semaphore = FairSemaphore(limits.PAGE_FETCHES_AT_ONCE, "pages waiting to be fetched")

    async def fetch(self, caller: Caller, urls: Sequence[str], where: str) -> list[str]:
        """The HTML of each. `where` is the path of the field that an error is about."""
        caller.require("buy")
        async with self._database.connection() as connection:
            subject, most = f"pages {caller.account_id}", limits.PAGE_FETCHES_PER_ACCOUNT
            for _ in urls:
                await count_try(connection, subject, most, self._clock.now())
        release_slot()
        fetches = [asyncio.ensure_future(self._page(caller, url, where)) for url in urls]
        try:
            return await asyncio.gather(*fetches)
        finally:
            for each in fetches:
                each.cancel()

    async def _page(self, caller: Caller, url: str, where: str) -> str:
        try:
            with await self._semaphore.join(caller.account_id):
                answer = await self._outbound.request(
                    "GET",
                    url,
                    headers={"Accept": ", ".join(_HTML)},
                    body=None,
                    timeout_seconds=limits.PAGE_FETCH_SECONDS,
                    max_bytes=limits.PAGE_FETCH_BYTES,
                )
            if not (cause := _fault_in(answer)):
                return _text_of(answer)
        except AddressRefused:
            cause = "It is not a public web address, or it redirects to one that is not allowed."
        except OutboundError as fault:
            cause = str(fault).replace("The endpoint", "The site")
        raise InvalidInput(
            f"{where}: {quoted(url)} could not be fetched. {cause} "
            "Check the address, or give the page's HTML instead."
        )


def _fault_in(answer: Response) -> str | None:
    """An error page or a PDF would be read, and charged for, as if it were the page."""
    media_type = answer.headers.get("Content-Type", "").partition(";")[0].strip().lower()
    if answer.status != HTTPStatus.OK:
        return f"The site answered with HTTP {answer.status}."
    if not answer.body.strip():
        return "The page is empty."
    if media_type not in _HTML and (media_type or not answer.body.lstrip().startswith(b"<")):
        return f"It is {quoted(media_type or 'a file')}, and not a web page."
    return None


def _text_of(answer: Response) -> str:
    """Like a browser, it reads an unlabelled page that is not UTF-8 as Windows-1252."""
    label = label_of(answer.body, answer.headers.get("Content-Type", ""))
    try:
        return decode(answer.body, label)
    except NotText:
        return decode(answer.body, label or "windows-1252", errors="replace").replace("\0", "")
