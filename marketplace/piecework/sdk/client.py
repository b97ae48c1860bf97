"""The blocking client of the HTTP API."""

import time
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any, Self, TypeVar, Unpack

import httpx

from piecework.sdk import listing_exchanges, task_exchanges
from piecework.sdk.address import http_options
from piecework.sdk.exchanges import Answer, Exchange, Request, fetch, path, send
from piecework.sdk.listing_exchanges import listing_path
from piecework.sdk.task_exchanges import TaskOptions
from piecework_schemas import wire
from piecework_schemas.accounts import (
    Account,
    AccountRequest,
    Audit,
    Balance,
    CreditRequest,
    Key,
    KeyRequest,
    NewAccount,
    NewKey,
    Scope,
)
from piecework_schemas.fields import Field, FieldProposal, FieldStatus
from piecework_schemas.listings import Listing, ListingVersion
from piecework_schemas.manifests import Manifest
from piecework_schemas.money import Money
from piecework_schemas.pages import Page
from piecework_schemas.quotes import Quote
from piecework_schemas.requests import TaskRequest
from piecework_schemas.tasks import Task, TaskSummary

T = TypeVar("T")

_PAGE_ITEMS = 100


class Client:
    """A marketplace, as one API key sees it. A refusal raises a `PieceworkError`.

    `url` and `api_key` default to PIECEWORK_URL and PIECEWORK_API_KEY.
    """

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        self._http = httpx.Client(**http_options(url, api_key), transport=transport)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the client's connections."""
        self._http.close()

    def call(
        self,
        capability: str,
        input: Mapping[str, Any],
        *,
        idempotency_key: str | None = None,
        **options: Unpack[TaskOptions],
    ) -> Task:
        """Run one capability, as `run` does."""
        request = task_exchanges.call_request(capability, input, options)
        return self.run(request, idempotency_key=idempotency_key)

    def run(self, request: TaskRequest, *, idempotency_key: str | None = None) -> Task:
        """Run a task until it finishes or asks for input. A failed task is returned, not raised.

        A broken connection is retried under the same idempotency key, so it never pays twice.
        """
        return self._complete(task_exchanges.run(request, idempotency_key))

    def submit(
        self, request: TaskRequest, *, idempotency_key: str | None = None, wait_seconds: int = 0
    ) -> Task:
        """Start a task, and return it as it stands after `wait_seconds` at most."""
        return self._complete(task_exchanges.submit(request, idempotency_key, wait_seconds))

    def quote(self, request: TaskRequest) -> Quote:
        """Plan and price a task, free of charge. Nothing runs until the quote is accepted."""
        return self._complete(task_exchanges.quote(request))

    def accept(self, quote: Quote | str, *, idempotency_key: str | None = None) -> Task:
        """Run exactly what a quote, or its id, describes, as `run` does."""
        return self.run(task_exchanges.acceptance(quote), idempotency_key=idempotency_key)

    def wait(self, task_id: str) -> Task:
        """Wait until a task finishes or asks for input."""
        return self._complete(task_exchanges.wait(task_id))

    def task(self, task_id: str) -> Task:
        """A task as it stands now."""
        return self._complete(task_exchanges.read(task_id))

    def tasks(self) -> Iterator[TaskSummary]:
        """The account's tasks, newest first."""
        return self._items(path("tasks"), Page[TaskSummary])

    def cancel(self, task_id: str) -> Task:
        """Stop a task. A step that was already sent costs what it has run up."""
        return self._complete(task_exchanges.cancel(task_id))

    def publish(self, manifest: Manifest) -> Listing:
        """Publish a version of an agent. Publishing the same content again changes nothing."""
        return self._complete(listing_exchanges.publish(manifest))

    def listing(self, name: str) -> Listing:
        """The listing ACCOUNT/NAME."""
        return self._complete(listing_exchanges.read(name))

    def listings(
        self, *, capability: str | None = None, account: str | None = None
    ) -> Iterator[Listing]:
        """The catalog, or the part of it that offers a capability or belongs to an account."""
        return self._items(path("agents"), Page[Listing], capability=capability, account=account)

    def versions(self, name: str) -> Iterator[ListingVersion]:
        """Every version that a listing has had."""
        return self._items(listing_path(name, "versions"), Page[ListingVersion])

    def pause(self, name: str) -> Listing:
        """Stop new tasks from reaching one of the account's listings."""
        return self._post(listing_path(name, "pause"), Listing)

    def resume(self, name: str) -> Listing:
        """Let tasks reach a paused listing again."""
        return self._post(listing_path(name, "resume"), Listing)

    def field(self, name: str) -> Field:
        """A field of the dictionary, by its name or an alias."""
        return self._get(path("fields", name), Field)

    def fields(self, *, status: FieldStatus | None = None) -> Iterator[Field]:
        """The dictionary, or with `status="proposed"` the fields that await approval."""
        return self._items(path("fields"), Page[Field], status=status)

    def propose_field(
        self,
        name: str,
        description: str,
        schema: Mapping[str, Any],
        *,
        unit: str | None = None,
        aliases: Sequence[str] = (),
    ) -> Field:
        """Propose a field. Manifests may use it once the operator has approved it."""
        terms = {"name": name, "description": description, "schema": schema}
        proposal = wire.convert(terms | {"unit": unit, "aliases": aliases}, FieldProposal)
        return self._post(path("fields"), Field, proposal)

    def approve_field(self, name: str) -> Field:
        """Approve a proposed field. For the operator."""
        return self._post(path("fields", name, "approve"), Field)

    def account(self) -> Account:
        """The account that the key belongs to."""
        return self._get(path("account"), Account)

    def balance(self) -> Balance:
        """What the account can spend, what is held, and what it has earned."""
        return self._get(path("balance"), Balance)

    def keys(self) -> Iterator[Key]:
        """The account's keys, without their secrets."""
        return self._items(path("keys"), Page[Key])

    def create_key(self, name: str, *, scopes: Sequence[Scope] | None = None) -> NewKey:
        """Make a key, by default with this key's scopes. Its secret is shown only this once."""
        request = wire.convert({"name": name, "scopes": scopes}, KeyRequest)
        return self._post(path("keys"), NewKey, request)

    def revoke_key(self, key_id: str) -> None:
        """End a key. Its tasks run on."""
        self._complete(send(Request("DELETE", path("keys", key_id))))

    def accounts(self) -> Iterator[Account]:
        """Every account. For the operator."""
        return self._items(path("accounts"), Page[Account])

    def create_account(self, name: str) -> NewAccount:
        """Open an account, with its first key. For the operator."""
        request = wire.convert({"name": name}, AccountRequest)
        return self._post(path("accounts"), NewAccount, request)

    def credit(
        self,
        account: str,
        amount: Money | Decimal | str,
        reason: str,
        *,
        idempotency_key: str | None = None,
    ) -> Balance:
        """Grant money to an account. For the operator."""
        body = wire.encode(wire.convert({"amount": amount, "reason": reason}, CreditRequest))
        key = task_exchanges.checked_key(idempotency_key)
        request = Request("POST", path("accounts", account, "credits"), body, idempotency_key=key)
        return self._complete(fetch(request, Balance))

    def audit(self) -> Audit:
        """Recompute the books. For the operator."""
        return self._get(path("audit"), Audit)

    def _get(self, where: str, kind: type[T], **query: object) -> T:
        return self._complete(fetch(Request("GET", where, query=query), kind))

    def _post(self, where: str, kind: type[T], body: object = None) -> T:
        content = None if body is None else wire.encode(body)
        return self._complete(fetch(Request("POST", where, content), kind))

    def _items(self, where: str, kind: type[Page[T]], **query: object) -> Iterator[T]:
        page = self._get(where, kind, limit=_PAGE_ITEMS, **query)
        yield from page.items
        while page.next is not None:
            page = self._get(where, kind, limit=_PAGE_ITEMS, cursor=page.next, **query)
            yield from page.items

    def _complete(self, exchange: Exchange[T]) -> T:
        answer = None
        try:
            while True:
                answer = self._perform(exchange.send(answer))
        except StopIteration as end:
            result: T = end.value
            return result

    def _perform(self, move: Request | float) -> Answer | None:
        if not isinstance(move, Request):
            time.sleep(move)
            return None
        try:
            return self._http.send(move.build(self._http))
        except httpx.RequestError as error:
            return error
