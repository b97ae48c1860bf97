"""The API requests for schedules, as sans-IO exchanges."""

from collections.abc import Mapping
from decimal import Decimal
from types import NoneType
from typing import Any, TypedDict

from piecework.sdk.client.requests import idempotency_key_or_new, refuse_bytes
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
from piecework_schemas.batches import BatchRequest
from piecework_schemas.money import Money
from piecework_schemas.requests import TaskRequest
from piecework_schemas.schedules import Schedule, ScheduleChange, ScheduleRequest, ScheduleRun


class ScheduledWork(TypedDict, total=False):
    """One of the two, as a request or as the body that the API takes for one."""

    task: TaskRequest | Mapping[str, Any]
    batch: BatchRequest | Mapping[str, Any]


class ScheduleChanges(ScheduledWork, total=False):
    name: str
    cron: str
    budget: Money | Decimal | str
    period: BudgetPeriod


def create(terms: Mapping[str, Any]) -> Exchange[Schedule]:
    body = _body(terms, ScheduleRequest)
    post = Request("POST", path("schedules"), body, answer_seconds=SLOW_ANSWER_SECONDS)
    return fetch(post, Schedule)


def edit(id: str, terms: Mapping[str, Any]) -> Exchange[Schedule]:
    """If only one of `budget` and `period` is given, the other stays as it is."""
    if ("budget" in terms) != ("period" in terms):
        old = (yield from get(id)).budget
        terms = {"budget": old.amount, "period": old.period, **terms}
    to, body = path("schedules", id), _body(terms, ScheduleChange)
    change = Request("PATCH", to, body, is_idempotent=True, answer_seconds=SLOW_ANSWER_SECONDS)
    return (yield from fetch(change, Schedule))


def get(id: str) -> Exchange[Schedule]:
    return fetch(Request("GET", path("schedules", id)), Schedule)


def switch(id: str, action: str) -> Exchange[Schedule]:
    return fetch(Request("POST", path("schedules", id, action), is_idempotent=True), Schedule)


def run_now(id: str, idempotency_key: str | None) -> Exchange[ScheduleRun]:
    to, key = path("schedules", id, "runs"), idempotency_key_or_new(idempotency_key)
    post = Request("POST", to, idempotency_key=key, answer_seconds=SLOW_ANSWER_SECONDS)
    return fetch(post, ScheduleRun)


def delete(id: str) -> Exchange[None]:
    return fetch(Request("DELETE", path("schedules", id)), NoneType)


def _body(given: Mapping[str, Any], kind: type[ScheduleRequest | ScheduleChange]) -> bytes:
    terms = dict(given)
    if "budget" in terms:
        amount = parse_amount("budget", terms["budget"])
        terms["budget"] = {"amount": amount, "period": terms.pop("period")}
    asked = wire.convert(terms, kind)
    if request := asked.task or asked.batch:
        refuse_bytes(request.input)
    return encode_body(asked)
