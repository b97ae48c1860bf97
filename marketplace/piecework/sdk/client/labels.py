"""The API requests for finding tasks, and for usage and budgets by label."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime
from decimal import Decimal
from types import NoneType
from typing import TypedDict

from msgspec.structs import replace

from piecework.sdk.client.transport import (
    SLOW_ANSWER_SECONDS,
    Exchange,
    Request,
    encode_body,
    fetch,
    parse_amount,
    path,
)
from piecework_schemas import wire
from piecework_schemas.accounts import BudgetPeriod
from piecework_schemas.budgets import LabelBudget, LabelBudgetRequest
from piecework_schemas.labels import LABEL_PREFIX, LabelUsage
from piecework_schemas.money import Money
from piecework_schemas.tasks import TaskFilter, TaskStatus


class TaskFilters(TypedDict, total=False):
    """A task must match all that are given. `since` and `until` are days or times."""

    metadata: Mapping[str, str]
    status: TaskStatus | Sequence[TaskStatus]
    capability: str | None
    agent: str | None
    key: str | None
    conversation: str | None
    since: date | datetime | str | None
    until: date | datetime | str | None


class UsageDays(TypedDict, total=False):
    """A month like "2027-07", or a first and a last day. By default, this month."""

    month: str | None
    since: date | str | None
    until: date | str | None


def task_query(words: str, filters: TaskFilters) -> dict[str, object]:
    terms = _with_dates({"q": words, **filters})
    if isinstance(terms.get("status"), str):
        terms["status"] = [terms["status"]]
    asked = wire.convert(terms, TaskFilter)
    query: dict[str, object] = wire.to_plain(replace(asked, metadata={}))
    labels = {LABEL_PREFIX + key: value for key, value in asked.metadata.items()}
    return query | labels | {"status": ",".join(asked.status) or None}


def usage(key: str, value: str | None, days: UsageDays) -> Exchange[LabelUsage]:
    """Reads every page."""
    query, items = {"key": key, "value": value, **_with_dates(days)}, []
    while True:
        asked = Request(
            "GET", path("usage", "labels"), query=query, answer_seconds=SLOW_ANSWER_SECONDS
        )
        page = yield from fetch(asked, LabelUsage)
        items += page.items
        if page.next is None:
            return replace(page, items=items)
        query = query | {"cursor": page.next}


def set_budget(
    key: str, value: str | None, amount: Money | Decimal | str, period: BudgetPeriod
) -> Exchange[LabelBudget]:
    terms = {"key": key, "value": value, "amount": parse_amount("amount", amount), "period": period}
    body = encode_body(wire.convert(terms, LabelBudgetRequest))
    return fetch(Request("PUT", path("budgets"), body, is_idempotent=True), LabelBudget)


def delete_budget(budget_id: str) -> Exchange[None]:
    return fetch(Request("DELETE", path("budgets", budget_id)), NoneType)


def _with_dates(given: Mapping[str, object]) -> dict[str, object]:
    """The API's names, `from` and `to`, cannot both be keyword arguments."""
    names = {"since": "from", "until": "to"}
    return {
        names.get(name, name): value.isoformat() if isinstance(value, date) else value
        for name, value in given.items()
        if value is not None
    }
