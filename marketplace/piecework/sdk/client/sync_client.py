"""The blocking client of the HTTP API."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from decimal import Decimal
from typing import Any, BinaryIO, Literal, Self, TypedDict, TypeVar, Unpack, overload

import httpx

from piecework.sdk.client import batches as batch_requests
from piecework.sdk.client import billing, labels, requests
from piecework.sdk.client import cases as case_requests
from piecework.sdk.client import schedules as schedule_requests
from piecework.sdk.client import site as site_requests
from piecework.sdk.client.batches import BatchOptions, OnProgress, Rows, Work
from piecework.sdk.client.billing import Amount
from piecework.sdk.client.cases import GivenCases, Sellers
from piecework.sdk.client.config import http_options
from piecework.sdk.client.labels import TaskFilters, UsageDays
from piecework.sdk.client.requests import (
    AccountSettings,
    KeyTerms,
    OrderOptions,
    TaskOptions,
    listing_path,
)
from piecework.sdk.client.schedules import ScheduleChanges, ScheduledWork
from piecework.sdk.client.sessions import EventStream, Session
from piecework.sdk.client.site import SiteChanges
from piecework.sdk.client.tools import Toolkit, toolkit
from piecework.sdk.client.transport import (
    ANSWER_SECONDS,
    SLOW_ANSWER_SECONDS,
    Request,
    encode_body,
    fetch,
    parse_amount,
    path,
)
from piecework_schemas import wire
from piecework_schemas.accounts import (
    Account,
    AccountRequest,
    Audit,
    Balance,
    BillingDetails,
    BudgetPeriod,
    CreditRequest,
    Key,
    KeyChange,
    KeyRequest,
    NewAccount,
    NewKey,
    Scope,
)
from piecework_schemas.batches import Batch, BatchRow, ResultFormat, RowStatus
from piecework_schemas.budgets import LabelBudget
from piecework_schemas.cases import Case, CaseComparison, ComparisonEstimate
from piecework_schemas.catalog import SearchHit, SearchQuery, SearchSort
from piecework_schemas.errors import InvalidRequest, quoted
from piecework_schemas.fields import Field, FieldProposal, FieldStatus, Proposal
from piecework_schemas.files import File
from piecework_schemas.labels import LabelUsage
from piecework_schemas.listings import Listing, ListingVersion
from piecework_schemas.manifests import Manifest
from piecework_schemas.members import Member
from piecework_schemas.money import Money
from piecework_schemas.quotes import Quote
from piecework_schemas.requests import TaskRequest
from piecework_schemas.schedules import Schedule, ScheduleRun
from piecework_schemas.site import Site
from piecework_schemas.tasks import Event, Task, TaskRating, TaskSummary
from piecework_schemas.topups import AutoTopUp, WalletRefund
from piecework_schemas.traces import Routing, Trace
from piecework_schemas.webhooks import EventType, NewWebhook, Webhook, WebhookRequest

T = TypeVar("T")

Method = Literal["GET", "POST", "PUT", "PATCH", "DELETE"]


class SearchFilters(TypedDict, total=False):
    capability: str | None
    input: str | None
    output: str | None
    account: str | None
    category: str | None
    max_price: Money | Decimal | str | None
    min_quality: float | None
    min_speed: float | None
    sort: SearchSort


class Client:
    """A marketplace, as one API key sees it. A refusal raises a `PieceworkError`.

    `url` and `api_key` default to PIECEWORK_URL and PIECEWORK_API_KEY, and then to what
    `piecework login` saved.
    """

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        self._session = Session(httpx.Client(**http_options(url, api_key), transport=transport))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the client's connections."""
        self._session.http.close()

    def call(
        self, capability: str, input: Mapping[str, Any], **options: Unpack[OrderOptions]
    ) -> Task:
        """Run one capability, as `run` does."""
        order = requests.order("capability", capability, input, options)
        return self._session.complete(order)

    def want(
        self, fields: str | Sequence[str], input: Mapping[str, Any], **options: Unpack[OrderOptions]
    ) -> Task:
        """Get one field or several, by whichever workflow is best, as `run` does."""
        wanted = [fields] if isinstance(fields, str) else fields
        return self._session.complete(requests.order("want", wanted, input, options))

    def workflow(
        self,
        steps: Sequence[Mapping[str, Any]],
        input: Mapping[str, Any],
        **options: Unpack[OrderOptions],
    ) -> Task:
        """Run these very steps, as `run` does."""
        return self._session.complete(requests.order("workflow", steps, input, options))

    def goal(self, text: str, input: Mapping[str, Any], **options: Unpack[OrderOptions]) -> Task:
        """Run a goal in plain language, as `run` does. It needs `max_price`; or use `quote`."""
        return self._session.complete(requests.order("goal", text, input, options))

    def tools(
        self,
        capabilities: str | Sequence[str],
        *,
        budget: Money | Decimal | str,
        **options: Unpack[TaskOptions],
    ) -> Toolkit:
        """Capabilities as tools for a model. All their calls together cost `budget` at most."""
        return self._session.complete(toolkit(self._session, capabilities, budget, options))

    def run(self, request: TaskRequest, *, idempotency_key: str | None = None) -> Task:
        """Run a task until it finishes or asks for input. A failed task is returned, not raised.

        A broken connection is retried under the same idempotency key, so it never pays twice.
        """
        return self._session.complete(requests.run(request, idempotency_key))

    def submit(
        self, request: TaskRequest, *, idempotency_key: str | None = None, wait_seconds: int = 0
    ) -> Task:
        """Start a task, and return it as it stands after `wait_seconds` at most."""
        submission = requests.submit(request, idempotency_key, wait_seconds)
        return self._session.complete(submission)

    def quote(self, request: TaskRequest) -> Quote:
        """Plan and price a task, free of charge. Nothing runs until the quote is accepted."""
        return self._session.complete(requests.quote(request))

    def accept(self, quote: Quote | str, *, idempotency_key: str | None = None) -> Task:
        """Run exactly what a quote, or its id, describes, as `run` does."""
        return self.run(requests.acceptance(quote), idempotency_key=idempotency_key)

    def wait(self, task_id: str) -> Task:
        """Wait until a task finishes or asks for input."""
        return self._session.complete(requests.wait(task_id))

    def task(self, task_id: str) -> Task:
        """A task as it stands now."""
        return self._session.complete(requests.get_task(task_id))

    def events(self, task_id: str, *, after: int | str = 0) -> Generator[Event, None, None]:
        """A task's events past the id `after`, until it finishes. A broken stream is resumed."""
        return self._session.follow(EventStream(task_id, after))

    def reply(
        self,
        task_id: str,
        message: str = "",
        input: Mapping[str, Any] | None = None,
        *,
        step: str | None = None,
        question: str | None = None,
        wait: bool = True,
    ) -> Task:
        """Answer a question with words, fields or both. Name `step` where several are asking.

        With the id of the `question`, the reply is refused unless that question is still open.
        """
        return self._session.complete(requests.reply(task_id, message, input, step, question, wait))

    def cancel(self, task_id: str) -> Task:
        """Stop a task. A step that was already sent costs what it has run up."""
        return self._session.complete(requests.cancel(task_id))

    def erase(self, task_id: str) -> Task:
        """Erase a finished task's data for good, and waive contesting it. Its receipt stays."""
        return self._session.complete(requests.erase(task_id))

    def trace(self, trace_id: str) -> Trace:
        """The attempts under a task's `trace_id` that this account ordered or made."""
        return self._session.complete(requests.trace(trace_id))

    def attempt_log(self, attempt_id: str) -> str:
        """What this account's agent logged during an attempt, with any traceback."""
        return self._session.complete(requests.attempt_log(attempt_id)).text

    def routing(self, task_id: str) -> list[Routing]:
        """For each step of a task, who was considered and why each won or lost."""
        return self._session.complete(requests.routing(task_id))

    def rate(self, task_id: str, stars: int) -> TaskRating:
        """Give a paid task 1 to 5 stars, once."""
        return self._session.complete(requests.rate(task_id, stars))

    def batch(
        self,
        work: Work,
        rows: Rows,
        *,
        wait: bool = True,
        on_progress: OnProgress = None,
        **options: Unpack[BatchOptions],
    ) -> Batch:
        """Run a task for each row. `max_price` caps them all, and without it they are estimated.

        `work` is a capability, `{"want": FIELDS}` or `{"workflow": STEPS}`. `rows` is the path or
        the content of a CSV, JSON Lines or xlsx file, or mappings. The same call with the same
        `idempotency_key` resumes the batch.
        """
        running = batch_requests.run(work, rows, options, waits=wait, on_progress=on_progress)
        return self._session.complete(running)

    def resume_batch(
        self,
        batch_id: str,
        *,
        max_price: Money | Decimal | str | None = None,
        retry_failed: bool = False,
        concurrency: int | None = None,
        wait: bool = True,
    ) -> Batch:
        """Start or resume a batch. `max_price` counts what it has spent already."""
        resuming = batch_requests.resume(batch_id, max_price, retry_failed, concurrency, waits=wait)
        return self._session.complete(resuming)

    def wait_batch(self, batch_id: str, *, on_progress: OnProgress = None) -> Batch:
        """Wait until a batch has no more rows running. `on_progress` gets it every second."""
        return self._session.complete(batch_requests.wait(batch_id, on_progress))

    def get_batch(self, batch_id: str) -> Batch:
        """A batch as it stands now."""
        return self._session.complete(batch_requests.get(batch_id))

    def cancel_batch(self, batch_id: str) -> Batch:
        """Start no more rows. Those that are running finish, and the batch can be resumed."""
        return self._session.complete(batch_requests.cancel(batch_id))

    def erase_batch(self, batch_id: str) -> None:
        """Erase a batch and its tasks' data for good, and waive contesting them."""
        self._session.complete(batch_requests.erase(batch_id))

    def batch_results(self, batch_id: str, format: ResultFormat = "jsonl") -> bytes:
        """Every row with its result, as the content of a file."""
        return self._session.complete(batch_requests.results(batch_id, format))

    def batch_rows(self, batch_id: str, *, status: RowStatus | None = None) -> Iterator[BatchRow]:
        """The rows with their results, in the file's order."""
        return paginate(self, path("batches", batch_id, "rows"), BatchRow, status=status)

    def batches(self) -> Iterator[Batch]:
        """The account's batches, newest first."""
        return paginate(self, path("batches"), Batch)

    def add_cases(self, capability: str, cases: GivenCases) -> list[Case]:
        """Store cases, each with an `input`, and an `output` or `checks`. It is free."""
        return self._session.complete(case_requests.add(capability, cases))

    def estimate_comparison(
        self, capability: str, **sellers: Unpack[Sellers]
    ) -> ComparisonEstimate:
        """What `compare` would run and cost."""
        return self._session.complete(case_requests.estimate(capability, sellers))

    def compare(
        self,
        capability: str,
        *,
        max_price: Money | Decimal | str,
        wait: bool = True,
        **sellers: Unpack[Sellers],
    ) -> CaseComparison:
        """Pay every rival to run the account's cases. Its tasks are then routed by the result."""
        comparing = case_requests.compare(capability, max_price, sellers, waits=wait)
        return self._session.complete(comparing)

    def comparison(self, comparison_id: str) -> CaseComparison:
        """A comparison as it stands now."""
        return self._session.complete(case_requests.get_comparison(comparison_id))

    def cases(self, capability: str) -> Iterator[Case]:
        """The account's cases for a capability, newest first."""
        return paginate(self, path("capabilities", capability, "cases"), Case)

    def delete_cases(self, capability: str, case_id: str | None = None) -> None:
        """Erase one case, or all the account's cases for the capability."""
        one = () if case_id is None else (case_id,)
        self.request("DELETE", path("capabilities", capability, "cases", *one))

    def upload(self, content: bytes, name: str = "file", *, media_type: str | None = None) -> File:
        """Store a file, whose `id` a file field takes. By default its name tells its type."""
        return self._session.complete(requests.upload(content, name, media_type))

    def download(self, file_id: str) -> bytes:
        """A file's content."""
        return self._session.complete(requests.download(file_id))

    def set_billing_details(
        self,
        *,
        legal_name: str | None = None,
        address: str | None = None,
        tax_id: str | None = None,
    ) -> BillingDetails:
        """Say whom receipts and statements are made out to. What is left out is removed."""
        return self._session.complete(billing.set_details(legal_name, address, tax_id))

    def topup_receipt(self, topup_id: str) -> bytes:
        """The numbered receipt of a paid top-up, as a PDF."""
        return self._session.complete(billing.receipt_pdf(topup_id))

    def auto_topup(self) -> AutoTopUp:
        """The account's automatic top-up."""
        return self._session.complete(billing.auto_topup())

    def set_auto_topup(
        self,
        *,
        threshold: Amount,
        amount: Amount,
        monthly_limit: Amount,
        consent: bool,
        new_card: bool = False,
    ) -> AutoTopUp:
        """Turn it on. If the result has a `url`, a card must first be saved there."""
        amounts = {"threshold": threshold, "amount": amount, "monthly_limit": monthly_limit}
        return self._session.complete(
            billing.set_auto_topup(amounts, consent=consent, new_card=new_card)
        )

    def turn_off_auto_topup(self) -> None:
        """Turn it off, and remove the saved card."""
        self._session.complete(billing.turn_off_auto_topup())

    def refund_wallet(self) -> WalletRefund:
        """Send all unused money back to the cards that paid it."""
        return self._session.complete(billing.refund_wallet())

    def export_account(self, file: BinaryIO) -> None:
        """Write all the account's data to an open file, as a ZIP archive."""
        with closing(self._session.complete(billing.export())) as response:
            file.writelines(response.iter_bytes())

    def close_account(self, *, forfeit: Amount = "0") -> None:
        """Close the account for good, giving up at most `forfeit` of its money."""
        self._session.complete(billing.close_account(forfeit))

    def tasks(self, words: str = "", **filters: Unpack[TaskFilters]) -> Iterator[TaskSummary]:
        """The account's tasks, newest first: all, or those that match the words and filters."""
        return paginate(self, path("tasks"), TaskSummary, **labels.task_query(words, filters))

    def create_schedule(
        self,
        name: str,
        cron: str,
        *,
        budget: Money | Decimal | str,
        period: BudgetPeriod = "month",
        **work: Unpack[ScheduledWork],
    ) -> Schedule:
        """Have a `task` or a `batch` ordered on a cron line, in the account's time zone."""
        terms = {"name": name, "cron": cron, "budget": budget, "period": period, **work}
        return self._session.complete(schedule_requests.create(terms))

    def schedule(self, schedule_id: str) -> Schedule:
        """A schedule, with its next times and what is left of its budget."""
        return self._session.complete(schedule_requests.get(schedule_id))

    def schedules(self) -> Iterator[Schedule]:
        """The account's schedules, newest first."""
        return paginate(self, path("schedules"), Schedule)

    def schedule_runs(self, schedule_id: str) -> Iterator[ScheduleRun]:
        """A schedule's latest runs, newest first."""
        return paginate(self, path("schedules", schedule_id, "runs"), ScheduleRun)

    def edit_schedule(self, schedule_id: str, **changes: Unpack[ScheduleChanges]) -> Schedule:
        """Change `name`, `cron`, `budget`, `period`, `task` or `batch`."""
        return self._session.complete(schedule_requests.edit(schedule_id, changes))

    def pause_schedule(self, schedule_id: str) -> Schedule:
        """Stop further runs. One that has begun goes on."""
        return self._session.complete(schedule_requests.switch(schedule_id, "pause"))

    def resume_schedule(self, schedule_id: str) -> Schedule:
        """Let a paused schedule go on from its next time."""
        return self._session.complete(schedule_requests.switch(schedule_id, "resume"))

    def run_schedule(self, schedule_id: str, *, idempotency_key: str | None = None) -> ScheduleRun:
        """Start one more run, now. If it is refused, its `error` says why."""
        return self._session.complete(schedule_requests.run_now(schedule_id, idempotency_key))

    def delete_schedule(self, schedule_id: str) -> None:
        """Delete a schedule, and cancel its running batch. Its tasks stay."""
        self._session.complete(schedule_requests.delete(schedule_id))

    def usage_by_label(
        self, key: str, value: str | None = None, **days: Unpack[UsageDays]
    ) -> LabelUsage:
        """What tasks cost under each value of a key of `metadata`, net of refunds."""
        return self._session.complete(labels.usage(key, value, days))

    def set_budget(
        self,
        key: str,
        value: str | None = None,
        *,
        amount: Money | Decimal | str,
        period: BudgetPeriod = "month",
    ) -> LabelBudget:
        """Cap what one label's tasks may cost. Without `value`, each value of the key has it."""
        return self._session.complete(labels.set_budget(key, value, amount, period))

    def budgets(self, key: str | None = None, value: str | None = None) -> Iterator[LabelBudget]:
        """The budgets by label. With `key` and `value`, the one that applies to that label."""
        return paginate(self, path("budgets"), LabelBudget, key=key, value=value)

    def delete_budget(self, budget_id: str) -> None:
        """Delete a budget. Its value then has the key's default, if there is one."""
        self._session.complete(labels.delete_budget(budget_id))

    def file(self, file_id: str) -> File:
        """A file's name, type, size and digest."""
        return self.request("GET", path("files", file_id), File)

    def files(self) -> Iterator[File]:
        """The account's files, newest first."""
        return paginate(self, path("files"), File)

    def delete_file(self, file_id: str) -> None:
        """Delete a file. A task that is running can still read it."""
        self.request("DELETE", path("files", file_id))

    def search(self, words: str = "", **filters: Unpack[SearchFilters]) -> Iterator[SearchHit]:
        """Capabilities on offer, by words, meaning, fields, price and score. The best first."""
        query = wire.convert({"q": words, **filters}, SearchQuery)
        return paginate(self, path("search"), SearchHit, **wire.load(encode_body(query), dict))

    def publish(self, manifest: Manifest) -> Listing:
        """Publish a version of an agent. Publishing the same content again changes nothing."""
        return self._session.complete(requests.publish(manifest))

    def edit_listing(self, name: str, **changes: object) -> Listing:
        """Change `title`, `readme`, `icon`, `categories` or `free_calls`. None removes one."""
        return self._session.complete(requests.edit_listing(name, changes))

    def set_price(self, name: str, capability: str, **parts: object) -> Listing:
        """Change parts of a price, such as `base`, with no new version. A rise has its notice."""
        return self._session.complete(requests.set_price(name, capability, parts))

    def delete_listing(self, name: str) -> None:
        """Delete one of the account's listings for good. Its running tasks finish."""
        self._session.complete(requests.delete_listing(name))

    def listing(self, name: str) -> Listing:
        """The listing ACCOUNT/NAME."""
        return self._session.complete(requests.get_listing(name))

    def listings(
        self,
        *,
        capability: str | None = None,
        account: str | None = None,
        category: str | None = None,
    ) -> Iterator[Listing]:
        """The catalog, or the part of it with a capability, an account or a category."""
        return paginate(
            self, path("agents"), Listing, capability=capability, account=account, category=category
        )

    def versions(self, name: str) -> Iterator[ListingVersion]:
        """Every version that a listing has had."""
        return paginate(self, listing_path(name, "versions"), ListingVersion)

    def release(self, name: str, version: str) -> ListingVersion:
        """One version of a listing, with its state and its share of the tasks."""
        return self.request("GET", listing_path(name, "versions", version), ListingVersion)

    def rollback(self, name: str, version: str | None = None) -> Listing:
        """Give a listing's tasks back to its previous version, or to this one."""
        return self._session.complete(requests.release(name, "rollback", version=version))

    def promote(self, name: str, version: str | None = None) -> Listing:
        """Give all of a listing's tasks to its newest version, or to this one."""
        return self._session.complete(requests.release(name, "promote", version=version))

    def set_canary(self, name: str, percent: int) -> Listing:
        """Have each new version take this share of the tasks until it is promoted."""
        return self._session.complete(requests.release(name, "canary", percent=percent))

    def retire(self, name: str, version: str) -> Listing:
        """Stop new tasks from reaching a version that is not serving, even by a pin."""
        return self._session.complete(requests.release(name, "retire", version=version))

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
        return paginate(self, path("fields"), Field, status=status)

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

    def site(self) -> Site:
        """Who runs the marketplace, how to reach them, and the terms in force."""
        return self._session.complete(site_requests.get())

    def update_site(self, **changes: Unpack[SiteChanges]) -> Site:
        """Set the marketplace's name, logo, contact, issuer or terms. For the operator."""
        return self._session.complete(site_requests.update(changes))

    def accept_terms(self, version: int) -> None:
        """Accept the terms in force, whose version is `site().terms_version`."""
        self._session.complete(site_requests.accept_terms(version))

    def account(self) -> Account:
        """The account that the key belongs to."""
        return self.request("GET", path("account"), Account)

    def update_account(self, **settings: Unpack[AccountSettings]) -> Account:
        """Set the account's `deny`, `prefer`, `max_price`, `time_zone` or `low_balance`."""
        return self._session.complete(requests.update_account(settings))

    def balance(self) -> Balance:
        """What the account can spend, what is held, and what it has earned."""
        return self.request("GET", path("balance"), Balance)

    def keys(self) -> Iterator[Key]:
        """The account's keys and connected apps, without their secrets."""
        return paginate(self, path("keys"), Key)

    def create_key(
        self, name: str, *, scopes: Sequence[Scope] | None = None, **terms: Unpack[KeyTerms]
    ) -> NewKey:
        """Make a key, by default with this key's scopes. Its secret is shown only this once."""
        asked = wire.convert({"name": name, "scopes": scopes, **terms}, KeyRequest)
        return self.request("POST", path("keys"), NewKey, body=asked)

    def edit_key(self, key_id: str, *, name: str | None = None, **terms: Unpack[KeyTerms]) -> Key:
        """Change a key or a connected app. A `budget` or `expires_at` of None is taken away."""
        asked = wire.convert({"name": name, **terms} if name else terms, KeyChange)
        return self.request("PATCH", path("keys", key_id), Key, body=asked)

    def revoke_key(self, key_id: str) -> None:
        """End a key, or disconnect an app. Its tasks run on."""
        self.request("DELETE", path("keys", key_id))

    def members(self) -> Iterator[Member]:
        """The people who share the account. They are invited in the web app."""
        return paginate(self, path("members"), Member)

    def remove_member(self, member_id: str) -> None:
        """Remove a member who is not an owner, with their sessions, keys, apps and webhooks."""
        self.request("DELETE", path("members", member_id))

    def webhooks(self) -> Iterator[Webhook]:
        """The account's webhook endpoints, without their secrets."""
        return paginate(self, path("webhooks"), Webhook)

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
        terms = {"amount": parse_amount("amount", amount), "reason": reason}
        body = encode_body(wire.convert(terms, CreditRequest))
        key = requests.idempotency_key_or_new(idempotency_key)
        post = Request("POST", to, body, idempotency_key=key)
        return self._session.complete(fetch(post, Balance))

    def audit(self, *, from_seal: bool = False) -> Audit:
        """Recompute the books, or only those since the last sealed month. For the operator."""
        query = {"from_seal": "true"} if from_seal else {}
        asked = Request("GET", path("audit"), query=query, answer_seconds=SLOW_ANSWER_SECONDS)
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
        content = None if body is None else encode_body(body)
        seconds = ANSWER_SECONDS if method == "GET" else SLOW_ANSWER_SECONDS
        # A key lets the client repeat the request, so none is made up: the route may ignore it.
        key = None if idempotency_key is None else requests.idempotency_key_or_new(idempotency_key)
        request = Request(
            method, path, content, dict(query or {}), idempotency_key=key, answer_seconds=seconds
        )
        return self._session.complete(fetch(request, kind))


def paginate(client: Client, where: str, kind: type[T], **query: object) -> Iterator[T]:
    cursor = None
    while True:
        page = client._session.complete(requests.page(where, kind, query, cursor))
        yield from page.items
        if (cursor := page.next) is None:
            return
