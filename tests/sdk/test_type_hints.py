"""A handler's type hints become its fields."""

import enum
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Annotated, Literal, NotRequired, TypedDict

import msgspec
import pydantic

from piecework import Agent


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
