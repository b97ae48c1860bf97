"""Declaring, calling and composing skills."""

import asyncio
import dataclasses
import enum
import threading
from datetime import UTC, date, datetime
from typing import Annotated, Literal, TypedDict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Meta

from piecework import Agent, Context, InvalidManifest
from piecework.examples import quick_reader
from piecework.kit import Breaker, Result, SkillError, branch, hired, parallel, sequence, skill
from piecework.kit.truncation import as_json, clipped, trimmed
from tests.harness.kit import within_a_task


class Unit(enum.Enum):
    CELSIUS = "c"
    KELVIN = "k"


class Place(TypedDict):
    latitude: int


@skill(use_when="The weather matters.", not_for="The past.")
def forecast(
    city: Annotated[str, "Its English name."],
    days: Annotated[int, Meta(ge=1, le=7, description="How far ahead.")] = 1,
    unit: Unit = Unit.CELSIUS,
    start: Annotated[date | None, "The first day."] = None,
    detail: Literal["brief", "full"] = "brief",
):
    """Forecasts a city's weather."""
    return {"city": city, "days": days, "unit": unit.name, "year": start and start.year}


@skill
async def locate(city: str) -> Place:
    """Finds a city."""
    if city == "Atlantis":
        raise SkillError("not_found", "It sank.")
    return {"latitude": 60}


@skill
async def daylight(latitude: int, month: int):
    """Gives the hours of daylight."""
    return Result(data=latitude // 10 + month, as_of=datetime(2020, 1, 1, tzinfo=UTC))


async def outcome(made, *others, **arguments):
    return (await within_a_task(lambda context: made(context, **arguments), *others))[0]


def test_the_signature_is_the_schema_and_nothing_can_change_it():
    forecast.schema["properties"]["city"].clear()
    with pytest.raises(dataclasses.FrozenInstanceError):
        forecast.description = "Does anything."
    shown = forecast.schema["properties"]
    assert forecast.schema["required"] == ["city"]
    assert shown["city"] == {"type": "string", "description": "Its English name."}
    assert shown["unit"] == {"type": "string", "enum": ["c", "k"]}
    assert (shown["days"]["maximum"], shown["days"]["description"]) == (7, "How far ahead.")
    assert (shown["start"]["description"], shown["detail"]["default"]) == (
        "The first day.",
        "brief",
    )


def test_a_declaration_that_no_model_could_use_is_refused():
    def untyped(city):
        """Has words."""

    def unwritable(lock: threading.Thread):
        """Has words."""

    def wordless(city: str): ...

    for make, words in [
        (lambda: skill(untyped), 'give "city" a type'),
        (lambda: skill(unwritable), "cannot write this type"),
        (lambda: skill(wordless), "docstring"),
        (lambda: skill(description="A b c.", name="a b")(wordless), "a name has"),
        (lambda: skill(description="A b c.", asks={"cty": "?"})(wordless), 'mean "city"'),
        (lambda: parallel(locate, locate), "names of their own"),
        (sequence, "at least one"),
    ]:
        with pytest.raises(InvalidManifest, match=words):
            make()


async def test_arguments_are_converted_and_only_real_calls_are_counted():
    async def work(context):
        return [
            await forecast(
                context, city="Oslo", days="3", unit="k", start="2030-01-02", detail=None
            ),
            await forecast(context, city="Oslo", days=9),
            await forecast(context, town="Oslo"),
            await forecast(context, city=None),
            await forecast(context, city="Oslo", unit=Unit.KELVIN),
            await forecast(context, city="Oslo"),
        ]

    results, step = await within_a_task(work, max_tool_calls=2)
    assert results[0].data == {"city": "Oslo", "days": 3, "unit": "KELVIN", "year": 2030}
    assert results[0].as_of is not None
    codes = ["invalid_arguments", "invalid_arguments", "missing_argument", None, "allowance_spent"]
    assert [each.code for each in results[1:]] == codes
    assert step.usage.tool_calls == 2


async def test_errors_say_whether_to_retry_and_a_crash_keeps_its_secret(caplog):
    @skill(timeout_seconds=0.02)
    async def fail(how: str):
        """Fails."""
        if how == "hang":
            await asyncio.Event().wait()
        raise KeyError("secret") if how == "crash" else SkillError(how, "No.")

    results = [await outcome(fail, how=how) for how in ("hang", "unavailable", "gone", "crash")]
    assert [(each.status, each.code, each.retryable) for each in results] == [
        ("error", "timeout", True),
        ("error", "unavailable", True),
        ("error", "gone", False),
        ("error", "failed", False),
    ]
    assert "secret" in caplog.text
    assert "secret" not in results[-1].message


async def test_a_skill_that_blocks_is_timed_out_all_the_same(caplog):
    released = threading.Event()

    def in_a_thread():
        """Blocks."""
        released.wait()

    async def on_the_loop():
        """Blocks."""
        released.wait(0.05)

    results = [await outcome(skill(timeout_seconds=0.02)(f)) for f in (in_a_thread, on_the_loop)]
    released.set()
    assert [each.code for each in results] == ["timeout", "timeout"]
    assert "on_the_loop could not be stopped" in caplog.text


async def test_a_breaker_opens_on_outages_alone_and_lets_one_call_try():
    now = 0

    @skill(timeout_seconds=60, breaker=Breaker(failures=2, pause_seconds=30, clock=lambda: now))
    async def fetch(code: str = ""):
        """Fetches."""
        if code:
            raise SkillError(code, "No.")

    async def codes(*asked):
        return [(await outcome(fetch, code=code)).code for code in asked]

    assert await codes("not_found", "not_found", "") == ["not_found", "not_found", None]
    assert await codes("unavailable", "timeout", "") == ["unavailable", "timeout", "circuit_open"]
    now = 30
    assert await codes("unavailable", "") == ["unavailable", "circuit_open"]
    now = 60
    assert await codes("", "") == [None, None]


async def test_a_change_is_checked_by_rule_and_is_never_retryable_when_in_doubt():
    shelf = []

    @skill(verify=lambda arguments, *_: arguments["item"] in shelf, timeout_seconds=0.2)
    async def store(item: str):
        """Stores."""
        if item == "slow":
            await asyncio.Event().wait()
        if item != "lost":
            shelf.append(item)

    results = [await outcome(store, item=item) for item in ("jam", "lost", "slow")]
    assert [each.code for each in results] == [None, "unconfirmed", "unconfirmed"]
    assert not any(each.retryable for each in results)
    half_done = await outcome(sequence(store, locate), item="tea", city="Atlantis")
    assert (half_done.code, "store had been done" in half_done.message) == ("unconfirmed", True)


async def test_a_sequence_feeds_each_skill_and_stops_at_a_failure():
    hours = sequence(locate, daylight, name="hours")
    assert hours.schema["required"] == ["city", "month"]
    result, step = await within_a_task(lambda context: hours(context, city="Oslo", month=6))
    assert (result.data, result.as_of.year, step.usage.tool_calls) == (12, 2020, 2)
    result, step = await within_a_task(lambda context: hours(context, city="Atlantis", month=6))
    assert (result.code, result.message, step.usage.tool_calls) == (
        "not_found",
        "locate: It sank.",
        1,
    )


async def test_parallel_skills_run_at_once_and_a_branch_runs_one():
    barrier = asyncio.Barrier(2)

    async def meet(city: str, context: Context):
        """Waits for the other."""
        await barrier.wait()
        return city

    both = parallel(skill(name="a")(meet), skill(name="b")(meet))
    assert (await outcome(both, city="Oslo")).data == {"a": "Oslo", "b": "Oslo"}
    partly = await outcome(parallel(locate, forecast), city="Atlantis")
    assert (partly.code, list(partly.data)) == ("not_found", ["forecast"])
    either = branch(lambda given: "city" in given, locate, daylight)
    assert either.schema["required"] == []
    assert (await outcome(either, city="Oslo")).data == {"latitude": 60}
    assert (await outcome(either, latitude=10, month=1)).data == 2
    assert (await outcome(branch(lambda given: given["city"], locate, daylight))).code == "failed"


async def test_a_capability_is_a_skill_that_counts_once():
    @hired("page.extract")
    def read(page_html: str):
        """Reads a page."""

    page = "<title>Tides</title><p>High at noon.</p>"
    result, step = await within_a_task(
        lambda context: read(context, page_html=page), quick_reader.agent
    )
    assert (result.data["page_title"], step.usage.tool_calls) == ("Tides", 1)
    assert str(step.hires) == "0.002000"
    assert (await outcome(read, page_html=page)).code == "no_plan"

    @hired("test.mute", breaker=Breaker(failures=1))
    def ask(message: str):
        """Asks an agent that is broken."""

    broken = Agent("broken", version="1.0.0", description="Gives no reply.")
    broken.capability("test.mute", outputs=["reply"], price="0", description="No.")(
        lambda message: {}
    )
    codes = [(await outcome(ask, broken, message="Hi.")).code for _ in range(2)]
    assert codes == ["failed", "circuit_open"]


def test_trimming_keeps_the_shape_and_says_what_is_missing():
    short = trimmed({"orders": [{"id": n} for n in range(500)], "total": 500}, 200)
    assert (short["total"], short["orders"][0]) == (500, {"id": 0})
    assert short["orders"][-1] == f"… {501 - len(short['orders'])} more of 500"
    assert clipped("It costs 12345.67 now", 13) == "It costs …"


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.recursive(
        st.integers() | st.text("ab 1é", max_size=400),
        lambda inner: st.lists(inner) | st.dictionaries(st.text("xyz"), inner),
    )
)
def test_whatever_is_trimmed_fits(value):
    short = trimmed(value, 150)
    assert len(short if isinstance(short, str) else as_json(short)) <= 150


def test_a_record_of_optional_parts_still_feeds_the_next_skill():
    @dataclasses.dataclass
    class Found:
        town: str = "Oslo"

    @skill
    def find() -> Found:
        """Finds a town."""
        return Found()

    @skill
    def greet(town: str) -> str:
        """Greets a town."""
        return town

    both = sequence(find, greet, name="both", description="Greets the town that it finds.")
    assert both.schema["properties"] == {}
