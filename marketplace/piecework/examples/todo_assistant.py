"""A to-do assistant on the kit's loop. It needs a model, and without one says so for no fee."""

from collections import Counter
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from piecework import Agent, AgentError, Context
from piecework.kit import Loop, Model, SkillError, skill

#: A full list, in any script, fits the half of a conversation's state that the loop leaves.
_MOST_ITEMS = 60
_TITLE = Meta(pattern=r"\S", max_length=100)

Status = Literal["open", "doing", "done"]
Item = dict[str, Any]

agent = Agent(
    "todo-assistant",
    version="1.1.0",
    description="Keeps a to-do list, in plain words. It needs a model.",
    title="To-do assistant",
    categories=["assistants", "productivity"],
    readme=Path("readmes/todo-assistant.md"),
)


def _items(context: Context) -> list[Item]:
    """The list is in the conversation's state, so a task that earns nothing changes nothing."""
    context.state = context.state or {}
    items: list[Item] = context.state.setdefault("items", [])
    return items


def _is_on_the_list(_: dict[str, Any], item: Item, context: Context) -> bool:
    return item in _items(context)


def _has_the_status(arguments: dict[str, Any], _: Item, context: Context) -> bool:
    wanted = (arguments["number"], arguments["status"])
    return wanted in ((item["number"], item["status"]) for item in _items(context))


@skill(
    use_when="The customer has something new to do.",
    not_for="Anything that is on the list already.",
    verify=_is_on_the_list,
)
async def create_item(
    title: Annotated[str, _TITLE, "What is to be done, in one short line."],
    context: Context,
    due: Annotated[date | None, "The day that it is due, only if the customer named one."] = None,
    priority: Literal["low", "normal", "high"] = "normal",
) -> Item:
    """Adds one item to the to-do list, and gives it with its number."""
    items = _items(context)
    number = max((item["number"] for item in items), default=0) + 1
    _make_room(items)
    item = {"number": number, "title": _one_line(title), "status": "open", "priority": priority}
    items.append(item | {"due": due and due.isoformat(), "done_on": None})
    return items[-1]


def _one_line(title: str) -> str:
    return "".join(char if char.isprintable() else " " for char in title).strip()


def _make_room(items: list[Item]) -> None:
    if len(items) < _MOST_ITEMS:
        return
    if not (done := [item for item in items if item["status"] == "done"]):
        raise SkillError("full", "The list is full. An item must be finished first.")
    items.remove(min(done, key=lambda item: item["done_on"]))


@skill(
    use_when="The customer asks what there is to do, or you need an item's number.",
    not_for="An overview of the day.",
    result_chars=12_000,
)
async def list_items(context: Context, status: Status | None = None) -> list[Item]:
    """Lists the items that have a status, or else all that are not done, the soonest due first."""
    wanted = (status,) if status else ("open", "doing")
    found = [item for item in _items(context) if item["status"] in wanted]
    return sorted(found, key=lambda item: (item["due"] is None, item["due"]))


@skill(use_when="The customer has begun, finished or reopened an item.", verify=_has_the_status)
async def update_status(
    number: Annotated[int, "The item's number, as the list gives it."],
    status: Status,
    context: Context,
) -> Item:
    """Sets the status of one item on the to-do list."""
    for item in _items(context):
        if item["number"] == number:
            done_on = item["done_on"] or _today(context)
            item |= {"status": status, "done_on": done_on if status == "done" else None}
            return item
    raise SkillError("not_found", "No item has that number. List the items to find it.")


@skill(use_when="The customer asks how the day stands.", not_for="The whole list.")
async def daily_summary(context: Context) -> dict[str, Any]:
    """Counts the items by status, and names those overdue, due today and finished today."""
    items, today = _items(context), _today(context)
    dated = [item for item in items if item["due"] and item["status"] != "done"]
    return {
        "date": today,
        "counts": {"open": 0, "doing": 0, "done": 0} | Counter(item["status"] for item in items),
        "overdue": [item["title"] for item in dated if item["due"] < today],
        "due_today": [item["title"] for item in dated if item["due"] == today],
        "finished_today": [item["title"] for item in items if item["done_on"] == today],
    }


def _today(context: Context) -> str:
    return context.now.date().isoformat()


loop = Loop(
    "You keep the customer's to-do list. Be brief, and answer in the customer's language.",
    [create_item, list_items, update_status, daily_summary],
)


@agent.capability(
    "todo.chat",
    title="Keep a to-do list by chat",
    outputs=["reply"],
    price={"base": "0.002", "meters": {"tokens": {"price": "0.001", "per": 1000, "cap": 50_000}}},
    timeout_seconds=120,
    memory=True,
    use_when="You want to add, list or finish to-dos by chatting. Each conversation has one list.",
    not_for="Reminders or calendars. It needs its seller to have set up a language model.",
)
async def chat(message: str, context: Context) -> dict[str, str]:
    """Adds to a to-do list, lists it, updates an item's status, and sums up the day."""
    if Model.configured() and not context.conversation:
        raise AgentError("invalid_input", "The list lives in a conversation. Name one in the task.")
    return {"reply": await loop.run(message, context)}
