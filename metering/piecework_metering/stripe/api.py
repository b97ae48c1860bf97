"""The Stripe API client. It returns our own structs and raises our own errors."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any, NotRequired, TypeVar

import msgspec
from msgspec import Struct

from piecework_metering.stripe.amounts import from_minor
from piecework_metering.stripe.errors import OutcomeUnknown
from piecework_schemas.money import Money

if TYPE_CHECKING:
    from stripe import StripeClient
    from typing_extensions import TypedDict

    from piecework_metering.stripe.sdk import Transport

    class Paging(TypedDict, closed=True):
        limit: int
        starting_after: NotRequired[str]


T = TypeVar("T")

_PAGE_ITEMS = 100
_MOST_PAGES = 100_000


class _Page(msgspec.Struct):
    data: list[dict[str, Any]]
    has_more: bool


class StripeApi:
    """Imports the stripe package on first use.

    Every request may raise `StripeRefusal` or `OutcomeUnknown`.
    """

    def __init__(self, key: str, url: str | None) -> None:
        self._key = key
        self._url = url
        self._opened: tuple[StripeClient, Transport] | None = None
        self.livemode = is_live_key(key)

    async def ask(self, request: Callable[["StripeClient"], Awaitable[Any]], kind: type[T]) -> T:
        """Make one request, and read from its answer the fields that `kind` names."""
        client = await self._client()
        from piecework_metering.stripe import sdk

        try:
            answer = await request(client)
        except sdk.Error as error:
            raise sdk.translate_error(error, self._key) from None
        return _read(answer.to_dict(), kind)

    async def pages(
        self, request: Callable[["StripeClient", "Paging"], Awaitable[Any]], kind: type[T]
    ) -> AsyncIterator[list[T]]:
        """A v1 list, newest first, with one page in memory at a time."""
        paging: Paging = {"limit": _PAGE_ITEMS}
        for _ in range(_MOST_PAGES):
            page = await self.ask(lambda client: request(client, paging), _Page)
            yield [_read(item, kind) for item in page.data]
            if not (page.has_more and page.data):
                return
            paging["starting_after"] = page.data[-1]["id"]
        raise OutcomeUnknown(f"Stripe's list has more than {_MOST_PAGES:,} pages.")

    async def close(self) -> None:
        if self._opened:
            await self._opened[1].close_async()  # type: ignore[no-untyped-call]

    async def _client(self) -> "StripeClient":
        if not self._opened:
            await load_sdk()
        from piecework_metering.stripe import sdk

        if not self._opened:
            transport = sdk.Transport()
            self._opened = sdk.new_client(self._key, self._url, transport), transport
        return self._opened[0]


def is_live_key(key: str) -> bool:
    return "_live_" in key


class Funds(Struct):
    amount: int
    currency: str


class StripeBalance(Struct):
    """Stripe lists each currency that the account settles in, even while it holds none."""

    available: list[Funds]
    pending: list[Funds] = []

    def available_in(self, currency: str) -> Money:
        """What the platform can transfer now. Fresh card payments are not among it."""
        minor = sum(each.amount for each in self.available if each.currency.upper() == currency)
        return from_minor(minor, currency)

    def currency_problem(self, currency: str) -> str | None:
        """A warning if Stripe converts payments in `currency`, which leaves none to pay out."""
        listed = {each.currency.upper() for each in (*self.available, *self.pending)}
        if not listed or currency in listed:
            return None
        theirs = " and ".join(sorted(listed))
        return (
            f"The marketplace's currency is {currency}, but its Stripe account settles in "
            f"{theirs}. Stripe converts every top-up, so it will never hold the {currency} to pay "
            f"sellers with. Add {currency} as a settlement currency in Stripe's dashboard, or "
            "start a new marketplace whose PIECEWORK_CURRENCY is the account's. "
            "Until then, pay sellers by hand."
        )

    def held_besides(self, currency: str) -> list[str]:
        """The other currencies in which the account has money."""
        held = {
            each.currency.upper() for each in (*self.available, *self.pending) if each.amount > 0
        }
        return sorted(held - {currency})


async def read_balance(api: StripeApi) -> StripeBalance:
    return await api.ask(lambda client: client.v1.balance.retrieve_async(), StripeBalance)


async def load_sdk() -> None:
    """Imports in a thread, so that paid calls are not blocked."""
    await asyncio.to_thread(import_module, "piecework_metering.stripe.sdk")


def _read(answer: object, kind: type[T]) -> T:
    try:
        return msgspec.convert(answer, kind)
    except msgspec.ValidationError as error:
        raise OutcomeUnknown(f"Stripe's answer was not understood: {error}.") from None
