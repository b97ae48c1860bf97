"""A handler's type hints become its fields."""

import asyncio
import enum
import json
import re
import shlex
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal, NotRequired, TypedDict

import msgspec
import pydantic
import pytest

from piecework import Agent, InvalidManifest
from tests.cli.terminal import data, piecework, says
from tests.harness import eventually
from tests.harness.browsers import reading
from tests.harness.gateways import mcp_client
from tests.harness.webhooks import listen


class Sky(enum.Enum):
    CLEAR = "clear"
    WET = "wet"


class Place(pydantic.BaseModel):
    town: str = pydantic.Field(min_length=2)
    within: "Place | None" = None


class Day(pydantic.BaseModel):
    on: date
    sky: Sky


class Forecast(pydantic.BaseModel):
    days: list[Day] = pydantic.Field(description="One for each day.")
    fare: Decimal
    warning: str | None = None


@dataclass
class Bag:
    kilos: float


class Tag(msgspec.Struct):
    code: Annotated[str, msgspec.Meta(pattern="^[A-Z]+$")]


class Packed(TypedDict):
    bags: list[Bag]
    note: NotRequired[str]


def weather():
    agent = Agent("weather", version="1.0.0", description="Knows the weather.")

    @agent.capability("north.forecast", price="0.01")
    def forecast(
        place: Place,
        start: date,
        length: Annotated[int, pydantic.Field(ge=1, le=7, description="In days.")] = 1,
        scale: Literal["c", "f"] | None = None,
        budget: Decimal = Decimal("1.5"),
    ) -> Forecast:
        """Forecasts the weather.

        Args:
            start: The first
                day.
        """
        assert (place.town, scale) == ("Oslo", None)
        return Forecast(days=[Day(on=start, sky=Sky.WET)] * length, fare=budget * 2)

    @agent.capability("north.pack", price="0.01")
    async def pack(tags: list[Tag], length: Annotated[str, "Short or long."]) -> Packed:
        """Packs a bag for each tag."""
        return {"bags": [Bag(len(tag.code)) for tag in tags]}

    @agent.capability("north.greet", price="0.01")
    async def greet(text: str) -> str:
        """Greets."""
        return f"Hello, {text}"

    return agent


async def test_type_hints_become_fields_that_are_checked_and_converted(market, customer):
    north = await market.account("north")

    def order(id, **input):
        return customer.order(capability=f"north.{id}", input=input)

    async with weather().serving(market.url, north.key):
        oslo = {"place": {"town": "Oslo"}, "start": "2030-01-02"}
        assert (await order("forecast", **oslo, budget=2.25)).json()["output"] == {
            "days": [{"on": "2030-01-02", "sky": "wet"}],
            "fare": 4.5,
        }
        for wrong in ({"length": 8}, {"scale": "k"}, {"start": "soon"}, {"place": {"town": "O"}}):
            refusal = (await order("forecast", **oslo | wrong)).json()
            assert refusal["detail"].startswith(f"input.{next(iter(wrong))}")
        packed = await order("pack", tags=[{"code": "AB"}], length="long")
        assert packed.json()["output"] == {"bags": [{"kilos": 2}]}
        assert (await order("pack", tags=[], length="long")).json()["output"] == {"bags": []}
        assert (await order("pack", tags=[{"code": "ab"}], length="long")).is_client_error
        assert (await order("greet", text="you")).json()["output"] == {"result": "Hello, you"}

    forecast, pack, greet = (await customer.read("/v1/agents/north/weather"))["capabilities"]
    described = {each["name"]: each["description"] for each in forecast["fields"]}
    assert (described["start"], described["length"]) == ("The first day.", "In days.")
    assert (forecast["optional_outputs"], pack["optional_outputs"]) == (["warning"], ["note"])
    assert [each["name"] for each in greet["fields"]] == ["result"]


class Visit(pydantic.BaseModel, strict=True):
    on: date

    @pydantic.field_validator("on")
    @classmethod
    def is_open(cls, on):
        if on.year < 2000:
            raise ValueError("it was closed then")
        return on


class Hours(pydantic.BaseModel):
    opensAt: time  # noqa: N815


class Tally(pydantic.BaseModel):
    seen: int = 0


async def test_other_shapes_sell_and_a_value_that_a_type_refuses_is_the_customers(market, customer):
    north, agent = await market.account("north"), Agent("shapes", description="Has odd types.")

    def hours(firstVisit: Visit, booked: datetime | None = None) -> Hours:  # noqa: N803
        return Hours(opensAt=time(firstVisit.on.day))

    def numbers() -> pydantic.RootModel[list[int]]:
        return pydantic.RootModel[list[int]]([1])

    def either() -> Tally | Day:
        return Tally()

    def tally() -> Tally:
        return Tally(seen=2)

    def words():
        yield from ("a", "b")

    async def task(name, **input):
        return await customer.task(capability=f"north.{name}", input=input)

    for each in (hours, numbers, either, tally, words):
        agent.capability(f"north.{each.__name__}", price="0.01", description="Odd.")(each)
    async with agent.serving(market.url, north.key):
        visit = {"on": "2030-01-09"}
        for _ in range(2):
            closed = await task("hours", first_visit={"on": "1999-01-01"})
            unread = await task("hours", first_visit=visit, booked="soon")
            assert {each["error"]["code"] for each in (closed, unread)} == {"invalid_input"}
        assert "it was closed then" in closed["error"]["detail"]
        assert (await task("hours", first_visit=visit))["output"] == {"opens_at": "09:00:00"}
        results = [(await task(name))["output"] for name in ("numbers", "either", "tally", "words")]
    assert [each["result"] for each in results] == [[1], {"seen": 0}, {"seen": 2}, "ab"]


async def test_a_stranger_signs_up_and_sells_in_every_way_without_the_operator(
    market, customer, tmp_path
):
    line = f"login {market.url} --sign-up north"
    home = {"XDG_CONFIG_HOME": str(tmp_path), "HOME": str(tmp_path), "PIECEWORK_API_KEY": None}
    saved = json.loads((await asyncio.to_thread(piecework, f"{line} --json", **home)).stdout)
    key = re.search("pw_[0-9a-f]+", Path(saved["file"]).read_text())[0]
    pin, oslo = "--agent north/weather", {"place": {"town": "Oslo"}, "start": "2030-01-02"}

    async with weather().serving(market.url, key):
        place = shlex.quote(json.dumps(oslo["place"]))
        call = f"call north.forecast place={place} start=2030-01-02 length=2 {pin}"
        assert len((await data(customer, call))["output"]["days"]) == 2
        async with mcp_client(customer, "?agent=north/weather") as client:
            tools = {each.name: each for each in (await client.list_tools()).tools}
            assert tools["north_forecast"].input_schema["properties"]["length"]["maximum"] == 7
            assert (await client.call_tool("north_forecast", oslo)).structured_content["fare"] == 3
        async with reading(market, customer) as reader:
            assert await reader.open("/agents/north/weather") == 200
            assert "The first day." in reader.text
            assert await reader.open("/capabilities/north.forecast") == 200
            await reader.open("/playground?capability=north.pack&agent=north/weather")
            typed = {"input.tags": '[{"code": "A"}]', "input.length": "long"}
            assert await reader.submit("/playground", **typed) == 200
            await reader.submit(f"{reader.path}/accept")
            assert "long" in reader.text
    [hit] = (await customer.read("/v1/search?input=place"))["items"]
    assert hit["capability"] == "north.forecast"


async def test_an_agent_waits_for_a_proposed_field_until_it_is_approved(market, seller, caplog):
    agent = Agent("sizer", version="1.0.0", description="Sizes shoes.")

    @agent.capability("shoe.size", outputs=["shoe_size"], price="0.01")
    def size(text: str) -> int:
        """Sizes a shoe."""
        return 42

    listener, stop = await listen(market.operator), asyncio.Event()
    propose = 'fields propose shoe_size --description "An EU size." --schema integer'
    await says(seller, propose)
    serving = asyncio.create_task(agent.serve(market.url, seller.key, stop=stop))
    await eventually(lambda: "Waiting for the operator to approve shoe_size" in caplog.text)
    assert (await market.operator.delete("/v1/proposals/shoe_size")).status_code == 404
    await says(seller, "fields withdraw shoe_size --yes")
    with pytest.raises(InvalidManifest, match=r"acme\.size"):
        await serving

    await says(seller, propose)
    serving = asyncio.create_task(agent.serve(market.url, seller.key, stop=stop))
    [proposal] = (await market.operator.read("/v1/proposals"))["items"]
    await market.operator.send(f"/v1/fields/shoe_size/approve?digest={proposal['digest']}")

    async def is_served():
        return (await seller.get("/v1/agents/acme/sizer")).json().get("available")

    await eventually(is_served)
    stop.set()
    await serving
    assert (await seller.delete("/v1/proposals/shoe_size")).status_code == 409
    assert (await listener.notices(2))[0]["type"] == "field.proposed"
