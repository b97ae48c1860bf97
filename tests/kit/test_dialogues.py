"""The dialogue's rules, on the example in its page."""

import re
from pathlib import Path

import pytest

from piecework.kit import Dialogue, Heard
from piecework_schemas.errors import InvalidManifest
from tests.harness.kit import chatting, rehearsing, say

PAGE = (Path(__file__).parents[2] / "docs" / "kit.md").read_text(encoding="utf-8")


@pytest.fixture
def inn():
    exec(re.search(r"## Dialogues.*?```python\n(.*?)```", PAGE, re.DOTALL)[1], example := {})
    return example


def varied(inn, **changes):
    parts = {name: inn[name] for name in ("parse", "respond")}
    parts |= {"slots": {"room": [], "nights": []}, "derived": [inn["stay"]], "act": inn["book"]}
    return Dialogue(read_back=lambda stay, _: "Confirm?", **parts | changes)


def staging(run):
    """A rehearsal whose reply is the stage."""

    async def respond(message, context):
        return (await run(message, context))[1]

    return rehearsing(chatting(respond))


async def stages(rehearsal, *messages):
    steps = [await say(rehearsal, message, conversation="a") for message in messages]
    return [step.output.get("reply", step.outcome) for step in steps]


async def test_the_example_books_once_what_was_last_read_back(inn):
    rehearsal = rehearsing(inn["agent"])
    for message, stage, reply in [
        ("yes", "greeting", "A single or a double?"),
        ("A double", "collecting", "How many nights?"),
        ("Book 2", "offered", "That is 180."),
        ("yes", "confirming", "A double, 2 nights, 180. Confirm?"),
        ("yes, 3", "offered", "That is 270."),
        ("book", "confirming", "A double, 3 nights, 270. Confirm?"),
        ("no", "offered", "That is 270."),
        ("yes", "confirming", "A double, 3 nights, 270. Confirm?"),
        ("Is there a lift?", "confirming", "A double, 3 nights, 270. Confirm?"),
        ("yes", "done", "Your booking is number 1."),
        ("yes", "done", "Your booking is number 1."),
        ("again", "collecting", "A single or a double?"),
        ("single, 1", "offered", "That is 60."),
        ("book", "confirming", "A single, 1 nights, 60. Confirm?"),
        ("yes", "done", "Your booking is number 2."),
    ]:
        step = await rehearsal.call("inn.chat", {"message": message}, conversation="a")
        assert step.output == {"reply": reply, "stage": stage}, message
    assert [booking["price"] for booking in inn["BOOKINGS"].values()] == [270, 60]


async def test_the_pages_confirmations_confirm_and_no_parser_can(inn):
    async def eager(*_):
        return Heard(frozenset({"proceed", "confirm"}), {"room": "single", "nights": 1})

    row = re.search(r"\| Confirms \|.*\n.*\n\|(.*)\|(.*)\|", PAGE)
    plain, others = (re.findall("`(.*?)`", cell) for cell in row.groups())
    for message in [*plain, *others, "yes " * 40]:
        rehearsal = staging(varied(inn, parse=eager).run)
        last = "done" if message in plain else "confirming"
        assert await stages(rehearsal, "a", "b", message) == ["offered", "confirming", last], (
            message
        )
    assert len(inn["BOOKINGS"]) == len(plain) == 5


async def test_a_yes_after_a_lost_answer_has_the_same_key(inn):
    keys = []

    async def loses_the_first(stay, key, context):
        keys.append(key)
        if len(keys) == 1:
            raise ConnectionError

    rehearsal = staging(varied(inn, act=loses_the_first).run)
    seen = await stages(rehearsal, "single 1", "book", "yes", "What?", "yes", "yes")
    assert seen == ["offered", "confirming", "error", "confirming", "done", "done"]
    assert keys == [keys[0]] * 2


async def test_a_value_lasts_until_what_it_came_from_changes(inn):
    rates, turns = iter([50, 70]), []

    def rate(room):
        return room and next(rates)

    def total(rate, nights):
        return rate and nights and rate * nights

    slots = {"room": [], "nights": ["room"]}
    dialogue = varied(inn, slots=slots, derived=[rate, total], respond=lambda t, _: turns.append(t))
    await stages(staging(dialogue.run), "2", "single", "3", "double", "1")
    assert [turn.values["total"] for turn in turns] == [None, 100, 150, None, 70]
    assert turns[3].changed == {"room", "nights", "rate", "total"}


async def test_a_version_with_other_slots_reads_back_afresh(inn):
    versions = [varied(inn)] * 2 + [varied(inn, slots={"room": [], "nights": [], "cot": []})]
    rehearsal = staging(lambda message, context: versions.pop(0).run(message, context))
    assert await stages(rehearsal, "single 1", "book", "yes") == [
        "offered",
        "confirming",
        "offered",
    ]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"derived": []}, "needs an offer"),
        ({"slots": {"room": []}}, '"stay" depends on "nights"'),
        ({"slots": {"room": [], "nights": [], "stay": []}}, 'two values named "stay"'),
    ],
)
def test_a_mistaken_dialogue_is_refused_when_it_is_made(inn, changes, cause):
    with pytest.raises(InvalidManifest, match=cause):
        varied(inn, **changes)


async def test_a_parser_cannot_set_a_derived_value(inn, caplog):
    async def presumes(*_):
        return Heard(slots={"stay": {"price": 0}})

    step = await say(staging(varied(inn, parse=presumes).run), conversation="a")
    assert step.outcome == "error"
    assert '"stay", which is not a slot' in f"{step.detail} {caplog.text}"
