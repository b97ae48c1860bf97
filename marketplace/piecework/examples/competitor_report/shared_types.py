"""The types that these sellers pass to each other, as the dictionary's fields describe them."""

from typing import Literal

from msgspec import Struct, field

from piecework import AgentError
from piecework.examples.text import amount

MOST_RIVALS = 20

Period = Literal["once", "month", "year"]


class Offer(Struct, frozen=True, omit_defaults=True):
    price: float
    currency: str
    name: str = ""
    period: Period = "once"
    per_user: bool = False

    def __str__(self) -> str:
        if not self.price:
            return "free"
        period = "" if self.period == "once" else f" a {self.period}"
        return f"{amount(self.price, self.currency)}{' per user' * self.per_user}{period}"


class Profile(Struct, omit_defaults=True):
    name: str
    url: str = ""
    summary: str = ""
    offers: list[Offer] = field(default_factory=list)
    features: list[str] = field(default_factory=list)


class EntryPrice(Struct):
    rival: str
    offer: Offer


class Feature(Struct):
    name: str
    rivals: list[str]


class Comparison(Struct):
    #: In one currency and for one period, the cheapest first.
    entry_prices: list[EntryPrice]
    #: The most widespread first.
    features: list[Feature]


def require_few(count: int, noun: str) -> None:
    if not 1 <= count <= MOST_RIVALS:
        raise AgentError("invalid_input", f"Give from 1 to {MOST_RIVALS} {noun}, not {count:,}.")


class Bar(Struct):
    label: str
    value: float
    caption: str


class Section(Struct, omit_defaults=True):
    """A section of a report before layout.

    Its parts are plain text, and are shown in this order.
    """

    heading: str
    text: str
    points: list[str] = field(default_factory=list)
    bars: list[Bar] = field(default_factory=list)
    #: The first row holds the columns' names.
    table: list[list[str]] = field(default_factory=list)

    @property
    def paragraphs(self) -> list[str]:
        return [each for each in self.text.split("\n\n") if each.strip()]

    def share(self, bar: Bar) -> float:
        """A bar's relative length, from 0 to 1."""
        return bar.value / (max(each.value for each in self.bars) or 1)
