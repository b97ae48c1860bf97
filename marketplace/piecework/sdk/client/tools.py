"""Capabilities as tools for a model, which may spend no more than a budget on them."""

import asyncio
import threading
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any

from msgspec import Struct

from piecework.sdk.client import requests
from piecework.sdk.client.requests import TaskOptions
from piecework.sdk.client.sessions import AsyncSession, Session
from piecework.sdk.client.transport import Exchange, Request, fetch, parse_amount
from piecework.sdk.errors import Unreachable
from piecework_schemas import wire
from piecework_schemas.documents.string_coercion import StringCoercion
from piecework_schemas.errors import (
    BudgetExceeded,
    InvalidRequest,
    NoAgentAvailable,
    PieceworkError,
    PriceAboveCap,
    RateLimited,
    TryLater,
)
from piecework_schemas.money import Money
from piecework_schemas.tasks import FINISHED, Problem, Task, is_finished_or_asking

#: OpenAI and Anthropic refuse a longer name.
_NAME_CHARS = 64
_PAUSE_SECONDS = 0.05
_WAIT_SECONDS = 30


class _Offer(Struct):
    id: str
    description: str
    input_schema: dict[str, Any]
    price: str
    ceiling: Money


class _Budget:
    """Each call reserves the most that it may cost, so calls side by side cannot overspend."""

    def __init__(self, amount: Money) -> None:
        self.amount = amount
        self.spent = self._reserved = 0
        self._lock = threading.Lock()

    def reserve(self, most: int) -> Exchange[Money]:
        """Up to `most`. It waits for running calls rather than take less because of them."""
        while True:
            with self._lock:
                share = min(most, self.amount - self.spent)
                if share <= self.amount - self.spent - self._reserved:
                    self._reserved += share
                    return Money(share)
            yield _PAUSE_SECONDS

    def settle(self, reserved: int, cost: int) -> None:
        with self._lock:
            self._reserved -= reserved
            self.spent += cost


class Tool:
    """One capability. A call gives its output as JSON, or else says what went wrong."""

    def __init__(self, offer: _Offer, toolkit: "Toolkit") -> None:
        self._offer, self._toolkit = offer, toolkit
        self.name = offer.id.replace(".", "_")[:_NAME_CHARS]
        self.description = f"{offer.description}\n{offer.price}"
        #: The JSON Schema of its arguments.
        self.parameters = offer.input_schema

    def call(self, arguments: Mapping[str, Any]) -> str:
        if not isinstance(session := self._toolkit._session, Session):
            raise InvalidRequest("This tool is of an AsyncClient. Await it, or use a Client.")
        return session.complete(self._toolkit._call(self._offer, arguments))

    async def acall(self, arguments: Mapping[str, Any]) -> str:
        if isinstance(session := self._toolkit._session, Session):
            return await asyncio.to_thread(self.call, arguments)
        return await session.complete(self._toolkit._call(self._offer, arguments))


class Toolkit:
    """Tools that share one budget. They work while the client that made them is open."""

    def __init__(
        self,
        session: Session | AsyncSession,
        offers: Sequence[_Offer],
        budget: Money,
        options: TaskOptions,
    ) -> None:
        self._session, self._budget, self._options = session, _Budget(budget), options
        self._tools = [Tool(offer, self) for offer in offers]
        if len({tool.name for tool in self._tools}) < len(offers):
            raise InvalidRequest("Two of these capabilities would have the same name as tools.")
        #: The tasks that the tools have run, with their receipts.
        self.tasks: list[Task] = []

    def __iter__(self) -> Iterator[Tool]:
        return iter(self._tools)

    @property
    def spent(self) -> Money:
        """A call whose outcome was never learnt counts at the most that it could cost."""
        return Money(self._budget.spent)

    def for_openai_agents(self) -> list[Any]:
        """The tools, for the OpenAI Agents SDK."""
        from piecework.sdk.frameworks.tools import openai_agents_tool

        return [openai_agents_tool(tool) for tool in self]

    def for_pydantic_ai(self) -> list[Any]:
        """The tools, for PydanticAI."""
        from piecework.sdk.frameworks.tools import pydantic_ai_tool

        return [pydantic_ai_tool(tool) for tool in self]

    def for_langchain(self) -> list[Any]:
        """The tools, for LangChain and LangGraph."""
        from piecework.sdk.frameworks.tools import langchain_tool

        return [langchain_tool(tool) for tool in self]

    def _call(self, offer: _Offer, arguments: Mapping[str, Any]) -> Exchange[str]:
        input = StringCoercion().typed(dict(arguments), offer.input_schema)
        try:
            task = yield from self._run(offer, input)
        except PieceworkError as error:
            return error_text(error.code, error.detail)
        if task.status == "completed":
            return wire.encode(task.output).decode()
        if task.questions:
            asked = " ".join(question.text for question in task.questions)
            return error_text("input_required", f"Call again with more input. It asks: {asked}")
        problem = task.error or Problem(task.status, "It gave no result.")
        return error_text(problem.code, problem.detail)

    def _run(self, offer: _Offer, input: dict[str, Any]) -> Exchange[Task]:
        most, task = self._most_for(offer), None
        cost = cap = yield from self._budget.reserve(most)
        try:
            request = requests.call_request(offer.id, input, self._options | {"max_price": cap})
            task = yield from requests.submit(request, None, _WAIT_SECONDS)
            if not is_finished_or_asking(task):
                task = yield from requests.wait(task.id, reached=True)
            # A tool has no way to reply, and a question would keep its hold until it expired.
            ended = (yield from requests.cancel(task.id)) if task.questions else task
            cost = ended.charge.total if ended.status in FINISHED else cap
            self.tasks.append(ended)
            return task
        except PieceworkError as error:
            cost = cap if task or _may_have_run(error) else Money(0)
            if isinstance(error, PriceAboveCap) and cap < most:
                raise BudgetExceeded(
                    f"Only {cap} is left of the tools' budget of {self._budget.amount}, which is "
                    "too little for this tool. Do not call it again."
                ) from None
            raise
        finally:
            self._budget.settle(cap, cost)

    def _most_for(self, offer: _Offer) -> int:
        most = offer.ceiling * self._options.get("agree", 1)
        given = self._options.get("max_price")
        return most if given is None else min(most, parse_amount("max_price", given))


def toolkit(
    session: Session | AsyncSession,
    capabilities: str | Sequence[str],
    budget: Money | Decimal | str,
    options: TaskOptions,
) -> Exchange[Toolkit]:
    amount, offers = parse_amount("budget", budget), []
    for id in [capabilities] if isinstance(capabilities, str) else dict.fromkeys(capabilities):
        # A wrong option is the program's mistake, which no model should be left to read.
        agent = requests.call_request(id, {}, options).agent
        asked = Request("GET", f"/openai/v1/models/{id}", query={"agent": agent})
        offers.append((yield from fetch(asked, _Offer)))
    return Toolkit(session, offers, amount, options)


def error_text(code: str, detail: str) -> str:
    return f"Error ({code}): {detail}"


def _may_have_run(error: PieceworkError) -> bool:
    """A refusal comes before there is a task. After any other error there may be one."""
    if isinstance(error, TryLater):
        return not isinstance(error, NoAgentAvailable | RateLimited)
    return isinstance(error, Unreachable) or type(error) is PieceworkError
