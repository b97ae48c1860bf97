"""The asyncio client of the HTTP API."""

from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import aclosing
from decimal import Decimal
from typing import Any, BinaryIO, Self, TypeVar, Unpack

import httpx

from piecework.sdk.client import batches as batch_requests
from piecework.sdk.client import billing, labels, requests
from piecework.sdk.client import cases as case_requests
from piecework.sdk.client import schedules as schedule_requests
from piecework.sdk.client import site as site_requests
from piecework.sdk.client.batches import BatchOptions, OnProgress, Rows, Work
from piecework.sdk.client.billing import Amount
from piecework.sdk.client.cases import GivenCases, Sellers
from piecework.sdk.client.config import async_http
from piecework.sdk.client.labels import TaskFilters, UsageDays
from piecework.sdk.client.requests import AccountSettings, OrderOptions, TaskOptions
from piecework.sdk.client.schedules import ScheduleChanges, ScheduledWork
from piecework.sdk.client.sessions import AsyncSession, EventStream
from piecework.sdk.client.site import SiteChanges
from piecework.sdk.client.tools import Toolkit, toolkit
from piecework.sdk.client.transport import path
from piecework_schemas.accounts import Account, BillingDetails, BudgetPeriod
from piecework_schemas.batches import Batch, BatchRow, ResultFormat, RowStatus
from piecework_schemas.budgets import LabelBudget
from piecework_schemas.cases import Case, CaseComparison, ComparisonEstimate
from piecework_schemas.files import File
from piecework_schemas.labels import LabelUsage
from piecework_schemas.listings import Listing
from piecework_schemas.manifests import Manifest
from piecework_schemas.money import Money
from piecework_schemas.quotes import Quote
from piecework_schemas.requests import TaskRequest
from piecework_schemas.schedules import Schedule, ScheduleRun
from piecework_schemas.site import Site
from piecework_schemas.tasks import Event, Task, TaskRating, TaskSummary
from piecework_schemas.topups import AutoTopUp, WalletRefund
from piecework_schemas.traces import Routing, Trace

T = TypeVar("T")


class AsyncClient:
    """The part of `Client` that runs tasks and publishes, for asyncio."""

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        self._session = AsyncSession(async_http(url, api_key, transport))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Close the client's connections."""
        await self._session.http.aclose()

    async def call(
        self, capability: str, input: Mapping[str, Any], **options: Unpack[OrderOptions]
    ) -> Task:
        """Run one capability, as `run` does."""
        order = requests.order("capability", capability, input, options)
        return await self._session.complete(order)

    async def want(
        self, fields: str | Sequence[str], input: Mapping[str, Any], **options: Unpack[OrderOptions]
    ) -> Task:
        """Get one field or several, by whichever workflow is best, as `run` does."""
        wanted = [fields] if isinstance(fields, str) else fields
        return await self._session.complete(requests.order("want", wanted, input, options))

    async def workflow(
        self,
        steps: Sequence[Mapping[str, Any]],
        input: Mapping[str, Any],
        **options: Unpack[OrderOptions],
    ) -> Task:
        """Run these very steps, as `run` does."""
        return await self._session.complete(requests.order("workflow", steps, input, options))

    async def goal(
        self, text: str, input: Mapping[str, Any], **options: Unpack[OrderOptions]
    ) -> Task:
        """Run a goal in plain language, as `run` does. It needs `max_price`; or use `quote`."""
        return await self._session.complete(requests.order("goal", text, input, options))

    async def tools(
        self,
        capabilities: str | Sequence[str],
        *,
        budget: Money | Decimal | str,
        **options: Unpack[TaskOptions],
    ) -> Toolkit:
        """Capabilities as tools for a model. All their calls together cost `budget` at most."""
        return await self._session.complete(toolkit(self._session, capabilities, budget, options))

    async def run(self, request: TaskRequest, *, idempotency_key: str | None = None) -> Task:
        """Run a task until it finishes or asks for input. A failed task is returned, not raised.

        A broken connection is retried under the same idempotency key, so it never pays twice.
        """
        return await self._session.complete(requests.run(request, idempotency_key))

    async def submit(
        self, request: TaskRequest, *, idempotency_key: str | None = None, wait_seconds: int = 0
    ) -> Task:
        """Start a task, and return it as it stands after `wait_seconds` at most."""
        submission = requests.submit(request, idempotency_key, wait_seconds)
        return await self._session.complete(submission)

    async def quote(self, request: TaskRequest) -> Quote:
        """Plan and price a task, free of charge. Nothing runs until the quote is accepted."""
        return await self._session.complete(requests.quote(request))

    async def accept(self, quote: Quote | str, *, idempotency_key: str | None = None) -> Task:
        """Run exactly what a quote, or its id, describes, as `run` does."""
        return await self.run(requests.acceptance(quote), idempotency_key=idempotency_key)

    async def wait(self, task_id: str) -> Task:
        """Wait until a task finishes or asks for input."""
        return await self._session.complete(requests.wait(task_id))

    async def task(self, task_id: str) -> Task:
        """A task as it stands now."""
        return await self._session.complete(requests.get_task(task_id))

    def events(self, task_id: str, *, after: int | str = 0) -> AsyncGenerator[Event, None]:
        """A task's events past the id `after`, until it finishes. A broken stream is resumed."""
        return self._session.follow(EventStream(task_id, after))

    async def reply(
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
        return await self._session.complete(
            requests.reply(task_id, message, input, step, question, wait)
        )

    async def cancel(self, task_id: str) -> Task:
        """Stop a task. A step that was already sent costs what it has run up."""
        return await self._session.complete(requests.cancel(task_id))

    async def erase(self, task_id: str) -> Task:
        """Erase a finished task's data for good, and waive contesting it. Its receipt stays."""
        return await self._session.complete(requests.erase(task_id))

    async def trace(self, trace_id: str) -> Trace:
        """The attempts under a task's `trace_id` that this account ordered or made."""
        return await self._session.complete(requests.trace(trace_id))

    async def attempt_log(self, attempt_id: str) -> str:
        """What this account's agent logged during an attempt, with any traceback."""
        return (await self._session.complete(requests.attempt_log(attempt_id))).text

    async def routing(self, task_id: str) -> list[Routing]:
        """For each step of a task, who was considered and why each won or lost."""
        return await self._session.complete(requests.routing(task_id))

    async def rate(self, task_id: str, stars: int) -> TaskRating:
        """Give a paid task 1 to 5 stars, once."""
        return await self._session.complete(requests.rate(task_id, stars))

    async def update_account(self, **settings: Unpack[AccountSettings]) -> Account:
        """Set the account's `deny`, `prefer`, `max_price`, `time_zone` or `low_balance`."""
        return await self._session.complete(requests.update_account(settings))

    async def batch(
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
        return await self._session.complete(running)

    async def resume_batch(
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
        return await self._session.complete(resuming)

    async def wait_batch(self, batch_id: str, *, on_progress: OnProgress = None) -> Batch:
        """Wait until a batch has no more rows running. `on_progress` gets it every second."""
        return await self._session.complete(batch_requests.wait(batch_id, on_progress))

    async def get_batch(self, batch_id: str) -> Batch:
        """A batch as it stands now."""
        return await self._session.complete(batch_requests.get(batch_id))

    async def cancel_batch(self, batch_id: str) -> Batch:
        """Start no more rows. Those that are running finish, and the batch can be resumed."""
        return await self._session.complete(batch_requests.cancel(batch_id))

    async def erase_batch(self, batch_id: str) -> None:
        """Erase a batch and its tasks' data for good, and waive contesting them."""
        await self._session.complete(batch_requests.erase(batch_id))

    async def batch_results(self, batch_id: str, format: ResultFormat = "jsonl") -> bytes:
        """Every row with its result, as the content of a file."""
        return await self._session.complete(batch_requests.results(batch_id, format))

    def batch_rows(
        self, batch_id: str, *, status: RowStatus | None = None
    ) -> AsyncIterator[BatchRow]:
        """The rows with their results, in the file's order."""
        return self._paginate(path("batches", batch_id, "rows"), BatchRow, status=status)

    def batches(self) -> AsyncIterator[Batch]:
        """The account's batches, newest first."""
        return self._paginate(path("batches"), Batch)

    async def add_cases(self, capability: str, cases: GivenCases) -> list[Case]:
        """Store cases, each with an `input`, and an `output` or `checks`. It is free."""
        return await self._session.complete(case_requests.add(capability, cases))

    async def estimate_comparison(
        self, capability: str, **sellers: Unpack[Sellers]
    ) -> ComparisonEstimate:
        """What `compare` would run and cost."""
        return await self._session.complete(case_requests.estimate(capability, sellers))

    async def compare(
        self,
        capability: str,
        *,
        max_price: Money | Decimal | str,
        wait: bool = True,
        **sellers: Unpack[Sellers],
    ) -> CaseComparison:
        """Pay every rival to run the account's cases. Its tasks are then routed by the result."""
        comparing = case_requests.compare(capability, max_price, sellers, waits=wait)
        return await self._session.complete(comparing)

    async def comparison(self, comparison_id: str) -> CaseComparison:
        """A comparison as it stands now."""
        return await self._session.complete(case_requests.get_comparison(comparison_id))

    async def upload(
        self, content: bytes, name: str = "file", *, media_type: str | None = None
    ) -> File:
        """Store a file, whose `id` a file field takes. By default its name tells its type."""
        return await self._session.complete(requests.upload(content, name, media_type))

    async def download(self, file_id: str) -> bytes:
        """A file's content."""
        return await self._session.complete(requests.download(file_id))

    async def set_billing_details(
        self,
        *,
        legal_name: str | None = None,
        address: str | None = None,
        tax_id: str | None = None,
    ) -> BillingDetails:
        """Say whom receipts and statements are made out to. What is left out is removed."""
        return await self._session.complete(billing.set_details(legal_name, address, tax_id))

    async def topup_receipt(self, topup_id: str) -> bytes:
        """The numbered receipt of a paid top-up, as a PDF."""
        return await self._session.complete(billing.receipt_pdf(topup_id))

    async def auto_topup(self) -> AutoTopUp:
        """The account's automatic top-up."""
        return await self._session.complete(billing.auto_topup())

    async def set_auto_topup(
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
        return await self._session.complete(
            billing.set_auto_topup(amounts, consent=consent, new_card=new_card)
        )

    async def turn_off_auto_topup(self) -> None:
        """Turn it off, and remove the saved card."""
        await self._session.complete(billing.turn_off_auto_topup())

    async def refund_wallet(self) -> WalletRefund:
        """Send all unused money back to the cards that paid it."""
        return await self._session.complete(billing.refund_wallet())

    async def export_account(self, file: BinaryIO) -> None:
        """Write all the account's data to an open file, as a ZIP archive."""
        async with aclosing(await self._session.complete(billing.export())) as response:
            async for chunk in response.aiter_bytes():
                file.write(chunk)

    async def close_account(self, *, forfeit: Amount = "0") -> None:
        """Close the account for good, giving up at most `forfeit` of its money."""
        await self._session.complete(billing.close_account(forfeit))

    def tasks(self, words: str = "", **filters: Unpack[TaskFilters]) -> AsyncIterator[TaskSummary]:
        """The account's tasks, newest first: all, or those that match words and filters."""
        return self._paginate(path("tasks"), TaskSummary, **labels.task_query(words, filters))

    async def create_schedule(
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
        return await self._session.complete(schedule_requests.create(terms))

    async def schedule(self, schedule_id: str) -> Schedule:
        """A schedule, with its next times and what is left of its budget."""
        return await self._session.complete(schedule_requests.get(schedule_id))

    def schedules(self) -> AsyncIterator[Schedule]:
        """The account's schedules, newest first."""
        return self._paginate(path("schedules"), Schedule)

    def schedule_runs(self, schedule_id: str) -> AsyncIterator[ScheduleRun]:
        """A schedule's latest runs, newest first."""
        return self._paginate(path("schedules", schedule_id, "runs"), ScheduleRun)

    async def edit_schedule(self, schedule_id: str, **changes: Unpack[ScheduleChanges]) -> Schedule:
        """Change `name`, `cron`, `budget`, `period`, `task` or `batch`."""
        return await self._session.complete(schedule_requests.edit(schedule_id, changes))

    async def pause_schedule(self, schedule_id: str) -> Schedule:
        """Stop further runs. One that has begun goes on."""
        return await self._session.complete(schedule_requests.switch(schedule_id, "pause"))

    async def resume_schedule(self, schedule_id: str) -> Schedule:
        """Let a paused schedule go on from its next time."""
        return await self._session.complete(schedule_requests.switch(schedule_id, "resume"))

    async def run_schedule(
        self, schedule_id: str, *, idempotency_key: str | None = None
    ) -> ScheduleRun:
        """Start one more run, now. If it is refused, its `error` says why."""
        return await self._session.complete(schedule_requests.run_now(schedule_id, idempotency_key))

    async def delete_schedule(self, schedule_id: str) -> None:
        """Delete a schedule, and cancel its running batch. Its tasks stay."""
        await self._session.complete(schedule_requests.delete(schedule_id))

    async def usage_by_label(
        self, key: str, value: str | None = None, **days: Unpack[UsageDays]
    ) -> LabelUsage:
        """What tasks cost under each value of a key of `metadata`, net of refunds."""
        return await self._session.complete(labels.usage(key, value, days))

    async def set_budget(
        self,
        key: str,
        value: str | None = None,
        *,
        amount: Money | Decimal | str,
        period: BudgetPeriod = "month",
    ) -> LabelBudget:
        """Cap what one label's tasks may cost. Without `value`, each value of the key has it."""
        return await self._session.complete(labels.set_budget(key, value, amount, period))

    def budgets(
        self, key: str | None = None, value: str | None = None
    ) -> AsyncIterator[LabelBudget]:
        """The budgets by label. With `key` and `value`, the one that applies to that label."""
        return self._paginate(path("budgets"), LabelBudget, key=key, value=value)

    async def delete_budget(self, budget_id: str) -> None:
        """Delete a budget. Its value then has the key's default, if there is one."""
        await self._session.complete(labels.delete_budget(budget_id))

    async def publish(self, manifest: Manifest) -> Listing:
        """Publish a version of an agent. Publishing the same content again changes nothing."""
        return await self._session.complete(requests.publish(manifest))

    async def rollback(self, name: str, version: str | None = None) -> Listing:
        """Give a listing's tasks back to its previous version, or to this one."""
        return await self._session.complete(requests.release(name, "rollback", version=version))

    async def promote(self, name: str, version: str | None = None) -> Listing:
        """Give all of a listing's tasks to its newest version, or to this one."""
        return await self._session.complete(requests.release(name, "promote", version=version))

    async def set_canary(self, name: str, percent: int) -> Listing:
        """Have each new version take this share of the tasks until it is promoted."""
        return await self._session.complete(requests.release(name, "canary", percent=percent))

    async def retire(self, name: str, version: str) -> Listing:
        """Stop new tasks from reaching a version that is not serving, even by a pin."""
        return await self._session.complete(requests.release(name, "retire", version=version))

    async def edit_listing(self, name: str, **changes: object) -> Listing:
        """Change `title`, `readme`, `icon`, `categories` or `free_calls`. None removes one."""
        return await self._session.complete(requests.edit_listing(name, changes))

    async def set_price(self, name: str, capability: str, **parts: object) -> Listing:
        """Change parts of a price, such as `base`, with no new version. A rise has its notice."""
        return await self._session.complete(requests.set_price(name, capability, parts))

    async def delete_listing(self, name: str) -> None:
        """Delete one of the account's listings for good. Its running tasks finish."""
        await self._session.complete(requests.delete_listing(name))

    async def site(self) -> Site:
        """Who runs the marketplace, how to reach them, and the terms in force."""
        return await self._session.complete(site_requests.get())

    async def update_site(self, **changes: Unpack[SiteChanges]) -> Site:
        """Set the marketplace's name, logo, contact, issuer or terms. For the operator."""
        return await self._session.complete(site_requests.update(changes))

    async def accept_terms(self, version: int) -> None:
        """Accept the terms in force, whose version is `site().terms_version`."""
        await self._session.complete(site_requests.accept_terms(version))

    async def listing(self, name: str) -> Listing:
        """The listing ACCOUNT/NAME."""
        return await self._session.complete(requests.get_listing(name))

    async def _paginate(self, where: str, kind: type[T], /, **query: object) -> AsyncIterator[T]:
        cursor = None
        while True:
            page = await self._session.complete(requests.page(where, kind, query, cursor))
            for item in page.items:
                yield item
            if (cursor := page.next) is None:
                return
