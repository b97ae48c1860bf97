"""Events. Each is added to the outboxes in the transaction of the change that it reports."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import asdict
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.authentication import OPERATOR
from piecework.server.accounts.mail_outbox import MailOutbox
from piecework.server.cache import ReplicatedCache
from piecework.server.clock import Clock
from piecework.server.db.database import Database
from piecework.server.db.encryption import Cipher
from piecework.server.jobs import BackgroundJobs
from piecework.server.settings import Settings
from piecework.server.tasks.live import LiveTask
from piecework.server.tasks.state import Fields, StepState
from piecework.server.tasks.views import task_view
from piecework.server.webhooks import outbox
from piecework.server.webhooks.endpoints import Endpoints, Subscribers
from piecework.server.webhooks.letters import Letter, letter_for, roles_told_of
from piecework.server.webhooks.outbox import WebhookSender
from piecework_adapters.net.outbound import Outbound
from piecework_routing.offers import Offer
from piecework_schemas import limits, wire
from piecework_schemas.members import Role
from piecework_schemas.messages import NEEDS_HUMAN
from piecework_schemas.webhooks import (
    EventType,
    HandoverNotice,
    Notice,
    StepNotice,
)


class Webhooks:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        cipher: Cipher,
        cache: ReplicatedCache,
        outbound: Outbound,
        clock: Clock,
        mail: MailOutbox,
    ) -> None:
        self._settings = settings
        self.mail = mail
        self._clock = clock
        self._subscribers = Subscribers(cache)
        self.endpoints = Endpoints(database, cipher, cache, outbound, clock)
        self.sender = WebhookSender(
            self._subscribers, database, cipher, outbound, clock, settings.webhook_retry_seconds
        )

    def start(self, background: BackgroundJobs) -> None:
        self.sender.start(background)

    def statements(
        self, account_id: str, event: str, data: Callable[[], object]
    ) -> list[outbox.Statement]:
        """The statements to run in the event's own commit, before `sender.wake()`.

        If nobody listens there are none, and `data` is not called.
        """
        if not (webhook_ids := self._subscribers.of(account_id, event)):
            return []
        return outbox.additions(webhook_ids, Notice(event, self._clock.now(), data()))

    async def emit(
        self,
        connection: AsyncConnection,
        account_id: str,
        event: EventType,
        data: object,
        *,
        may_mail: bool = True,
    ) -> None:
        """Call it in the event's transaction. `sender.wake()` after the commit sends it sooner."""
        for statement, arguments in self.statements(account_id, event, lambda: data):
            await connection.exec_driver_sql(statement, arguments)
        if may_mail and (letter := letter_for(event, data, self._settings.currency)):
            await self.add_letter(connection, account_id, letter, *roles_told_of(event))

    async def add_letter(
        self, connection: AsyncConnection, account_id: str, letter: Letter, *also: Role
    ) -> None:
        text = f"{letter.text}\n\n{self._settings.origin()}{letter.path}"
        await self.mail.add(connection, account_id, letter.subject, text, *also)

    def task_at_rest(self, task: LiveTask) -> None:
        """Tells the customer that the task has finished, or has a question."""
        event = f"task.{task.state.status}"
        self._emit(task, task.order.account_id, event, lambda: _without_outputs(task))

    def needs_human(
        self, task: LiveTask, step: StepState, offer: Offer, input: Fields, message: str
    ) -> None:
        """Hands a step over to its seller."""

        def handover() -> HandoverNotice:
            return HandoverNotice(
                **asdict(_about(task, step, offer.listing)),
                message=message.removeprefix(NEEDS_HUMAN).removeprefix(": "),
                input=input if len(wire.encode(input)) <= limits.NOTICE_INPUT_BYTES else None,
            )

        self._emit(task, offer.seller_id, "step.needs_human", handover)

    def undo_failed(self, task: LiveTask, step: StepState, agent: str) -> None:
        """Tells the operator."""
        self._emit(task, OPERATOR.account_id, "undo.failed", lambda: _about(task, step, agent))

    def _emit(
        self, task: LiveTask, account_id: str, event: str, data: Callable[[], object]
    ) -> None:
        if statements := self.statements(account_id, event, data):
            task.changes().extra_statements.extend(statements)
            task.changes().on_commit.append(self.sender.wake)


def _without_outputs(task: LiveTask) -> dict[str, Any]:
    shown: dict[str, Any] = wire.to_plain(task_view(task.order, task.state, {}))
    for part in (shown, *shown["steps"]):
        del part["output"]
    return shown


def _about(task: LiveTask, step: StepState, agent: str) -> StepNotice:
    return StepNotice(task.id, task.order.trace_id, step.shown.id, step.plan.capability, agent)
