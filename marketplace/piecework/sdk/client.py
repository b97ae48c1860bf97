"""The blocking client of the HTTP API."""

from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any, Literal, TypedDict, TypeVar, Unpack, overload

from piecework.sdk import listing_exchanges, task_exchanges
from piecework.sdk.exchanges import (
    ANSWER_SECONDS,
    SLOW_ANSWER_SECONDS,
    Request,
    amount_of,
    encoded,
    fetch,
    path,
)
from piecework.sdk.listing_exchanges import listing_path
from piecework.sdk.paging import items
from piecework.sdk.task_client import TaskClient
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
from piecework_schemas.errors import InvalidRequest, quoted
from piecework_schemas.fields import Field, FieldProposal, FieldStatus, Proposal
from piecework_schemas.files import File
from piecework_schemas.listings import Listing, ListingVersion
from piecework_schemas.manifests import Manifest
from piecework_schemas.money import Money
from piecework_schemas.search import SearchHit, SearchQuery, SearchSort
from piecework_schemas.tasks import TaskSummary
from piecework_schemas.webhooks import EventType, NewWebhook, Webhook, WebhookRequest

T = TypeVar("T")
Method = Literal["GET", "POST", "PUT", "PATCH", "DELETE"]


class SearchFilters(TypedDict, total=False):
    capability: str | None
    input: str | None
    output: str | None
    account: str | None
    max_price: Money | Decimal | str | None
    min_quality: float | None
    min_speed: float | None
    sort: SearchSort


class Client(TaskClient):
    """A marketplace, as one API key sees it. A refusal raises a `PieceworkError`.

    `url` and `api_key` default to PIECEWORK_URL and PIECEWORK_API_KEY.
    """

    def tasks(self) -> Iterator[TaskSummary]:
        """The account's tasks, newest first."""
        return items(self, path("tasks"), TaskSummary)

    def file(self, file_id: str) -> File:
        """A file's name, type, size and digest."""
        return self.request("GET", path("files", file_id), File)

    def files(self) -> Iterator[File]:
        """The account's files, newest first."""
        return items(self, path("files"), File)

    def delete_file(self, file_id: str) -> None:
        """Delete a file. A task that is running can still read it."""
        self.request("DELETE", path("files", file_id))

    def search(self, words: str = "", **filters: Unpack[SearchFilters]) -> Iterator[SearchHit]:
        """Capabilities on offer, by words, meaning, fields, price and score. The best first."""
        query = wire.convert({"q": words, **filters}, SearchQuery)
        return items(self, path("search"), SearchHit, **wire.load(encoded(query), dict))

    def publish(self, manifest: Manifest) -> Listing:
        """Publish a version of an agent. Publishing the same content again changes nothing."""
        return self._session.complete(listing_exchanges.publish(manifest))

    def listing(self, name: str) -> Listing:
        """The listing ACCOUNT/NAME."""
        return self._session.complete(listing_exchanges.read(name))

    def listings(
        self, *, capability: str | None = None, account: str | None = None
    ) -> Iterator[Listing]:
        """The catalog, or the part of it that offers a capability or belongs to an account."""
        return items(self, path("agents"), Listing, capability=capability, account=account)

    def versions(self, name: str) -> Iterator[ListingVersion]:
        """Every version that a listing has had."""
        return items(self, listing_path(name, "versions"), ListingVersion)

    def pause(self, name: str) -> Listing:
        """Stop new tasks from reaching one of the account's listings."""
        return self.request("POST", listing_path(name, "pause"), Listing)

    def resume(self, name: str) -> Listing:
        """Let tasks reach a paused listing again."""
        return self.request("POST", listing_path(name, "resume"), Listing)

    def field(self, name: str) -> Field:
        """A field of the dictionary, by its name or an alias."""
        return self.request("GET", path("fields", name), Field)

    def fields(self, *, status: FieldStatus | None = None) -> Iterator[Field]:
        """The dictionary, or with `status="proposed"` the fields that await approval."""
        return items(self, path("fields"), Field, status=status)

    def propose_field(
        self,
        name: str,
        description: str,
        schema: Mapping[str, Any],
        *,
        unit: str | None = None,
        aliases: Sequence[str] = (),
    ) -> Proposal:
        """Propose a field, and learn its near-duplicates. Manifests may use it once approved."""
        terms = {"name": name, "description": description, "schema": schema}
        proposal = wire.convert(terms | {"unit": unit, "aliases": aliases}, FieldProposal)
        return self.request("POST", path("fields"), Proposal, body=proposal)

    def account(self) -> Account:
        """The account that the key belongs to."""
        return self.request("GET", path("account"), Account)

    def balance(self) -> Balance:
        """What the account can spend, what is held, and what it has earned."""
        return self.request("GET", path("balance"), Balance)

    def keys(self) -> Iterator[Key]:
        """The account's keys, without their secrets."""
        return items(self, path("keys"), Key)

    def create_key(self, name: str, *, scopes: Sequence[Scope] | None = None) -> NewKey:
        """Make a key, by default with this key's scopes. Its secret is shown only this once."""
        asked = wire.convert({"name": name, "scopes": scopes}, KeyRequest)
        return self.request("POST", path("keys"), NewKey, body=asked)

    def revoke_key(self, key_id: str) -> None:
        """End a key. Its tasks run on."""
        self.request("DELETE", path("keys", key_id))

    def webhooks(self) -> Iterator[Webhook]:
        """The account's webhook endpoints, without their secrets."""
        return items(self, path("webhooks"), Webhook)

    def create_webhook(self, url: str, *, events: Sequence[EventType] | None = None) -> NewWebhook:
        """Have an endpoint told of events, by default all. Its secret is shown only this once."""
        asked = wire.convert({"url": url, "events": events}, WebhookRequest)
        return self.request("POST", path("webhooks"), NewWebhook, body=asked)

    def delete_webhook(self, webhook_id: str) -> None:
        """Delete an endpoint, with the notices that it has not been sent yet."""
        self.request("DELETE", path("webhooks", webhook_id))

    def create_account(self, name: str) -> NewAccount:
        """Open an account, with its first key. For the operator."""
        asked = wire.convert({"name": name}, AccountRequest)
        return self.request("POST", path("accounts"), NewAccount, body=asked)

    def credit(
        self,
        account: str,
        amount: Money | Decimal | str,
        reason: str,
        *,
        idempotency_key: str | None = None,
    ) -> Balance:
        """Grant money to an account. For the operator."""
        return self._post_amount(
            path("accounts", account, "credits"), amount, reason, idempotency_key
        )

    def debit(
        self,
        account: str,
        amount: Money | Decimal | str,
        reason: str,
        *,
        idempotency_key: str | None = None,
    ) -> Balance:
        """Take back credit that is neither spent nor held. For the operator."""
        return self._post_amount(
            path("accounts", account, "debits"), amount, reason, idempotency_key
        )

    def _post_amount(
        self, to: str, amount: Money | Decimal | str, reason: str, idempotency_key: str | None
    ) -> Balance:
        terms = {"amount": amount_of("amount", amount), "reason": reason}
        body = encoded(wire.convert(terms, CreditRequest))
        key = task_exchanges.checked_key(idempotency_key)
        post = Request("POST", to, body, idempotency_key=key)
        return self._session.complete(fetch(post, Balance))

    def audit(self) -> Audit:
        """Recompute the books. For the operator."""
        asked = Request("GET", path("audit"), answer_seconds=SLOW_ANSWER_SECONDS)
        return self._session.complete(fetch(asked, Audit))

    @overload
    def request(
        self,
        method: Method,
        path: str,
        *,
        body: object = None,
        query: Mapping[str, object] = ...,
        idempotency_key: str | None = None,
    ) -> Any: ...

    @overload
    def request(
        self,
        method: Method,
        path: str,
        kind: type[T],
        *,
        body: object = None,
        query: Mapping[str, object] = ...,
        idempotency_key: str | None = None,
    ) -> T: ...

    def request(
        self,
        method: Method,
        path: str,
        kind: Any = Any,
        *,
        body: object = None,
        query: Mapping[str, object] | None = None,
        idempotency_key: str | None = None,
    ) -> Any:
        """Use a route that has no method here. The answer is plain JSON, or is read as `kind`."""
        if not (path.startswith("/v1/") and path.isprintable()) or "?" in path:
            raise InvalidRequest(
                f'{quoted(path)} is not a path like "/v1/balance". Give parameters as `query`.'
            )
        content = None if body is None else encoded(body)
        seconds = ANSWER_SECONDS if method == "GET" else SLOW_ANSWER_SECONDS
        # A key lets the client repeat the request, so none is made up: the route may ignore it.
        key = None if idempotency_key is None else task_exchanges.checked_key(idempotency_key)
        request = Request(
            method, path, content, dict(query or {}), idempotency_key=key, answer_seconds=seconds
        )
        return self._session.complete(fetch(request, kind))
