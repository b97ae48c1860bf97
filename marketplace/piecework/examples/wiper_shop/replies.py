"""A turn in the customer's language. Every figure comes from the catalog, and none from a model."""

from collections.abc import Iterator
from typing import Any

from piecework import Context
from piecework.examples.wiper_shop import catalog, names
from piecework.examples.wiper_shop.hearing import MESSAGE_CHARS
from piecework.examples.wiper_shop.intents import TOPICS
from piecework.examples.wiper_shop.scripts import in_traditional
from piecework.examples.wiper_shop.sentences import SENTENCES
from piecework.kit import Turn

_POSITIONS = ("driver", "passenger", "rear")
_SMALL_TALK = ("too_long", "unsure", "question", "thanks", "greeting")
_FACTS = {
    "first": catalog.YEARS[0],
    "last": catalog.YEARS[-1],
    "short": catalog.blade_price(20),
    "medium": catalog.blade_price(21),
    "long": catalog.blade_price(25),
    "percent_off": catalog.SET_PERCENT_OFF,
    "most": MESSAGE_CHARS,
}


def respond(turn: Turn, context: Context) -> str:
    voice = _Voice(context.state["language"])
    lines = [*_opening(turn), *_answers(turn), *_standing(turn)]
    if not context.conversation:
        lines.append("no_conversation")
    return voice.say(lines, turn.values | (turn.values["quote"] or {}) | {"number": turn.outcome})


def read_back(quote: dict[str, Any], context: Context) -> str:
    return _Voice(context.state["language"]).say(["read_back"], quote)


def _opening(turn: Turn) -> Iterator[str]:
    intents = turn.heard.intents
    if turn.stage == "greeting" and not intents - {"greeting"}:
        yield "welcome"
    elif "decline" in intents and not turn.changed and "haggle" not in intents:
        yield "too_late" if turn.stage == "done" else "decline"
    elif not (turn.changed or intents - set(_SMALL_TALK) or turn.heard.slots or turn.acted):
        yield next((each for each in _SMALL_TALK if each in intents), "puzzled")


def _answers(turn: Turn) -> Iterator[str]:
    yield from (topic for topic in TOPICS if topic in turn.heard.intents and topic != "price")
    if turn.heard.intents & {"price", "haggle"} and not turn.values["quote"]:
        yield "price"


def _standing(turn: Turn) -> Iterator[str]:
    """Where the sale stands, and what the shop needs next."""
    if turn.stage == "done":
        if "haggle" in turn.heard.intents:
            yield "too_late"
        yield "ordered" if turn.acted else "already_ordered"
    elif turn.values["quote"]:
        yield from _offer(turn)
    else:
        yield _missing(turn.values["make"], turn.values["model"], turn.values["year"])


def _offer(turn: Turn) -> list[str]:
    """The read-back says the rest while it is open."""
    heard, is_open = turn.heard, turn.stage == "confirming"
    if "haggled" in heard.slots:
        verdict = "haggled" if "haggled" in turn.changed else "best_price"
        return [verdict] if is_open else [verdict, "ask_to_buy"]
    if is_open:
        return []
    if heard.slots or "price" in heard.intents:
        return ["quote", "ask_to_buy"]
    return ["quote_stands" if "decline" in heard.intents else "ask_again"]


def _missing(make: str | None, model: str | None, year: int | None) -> str:
    if model and (make, model) not in catalog.VEHICLES:
        return "unknown_vehicle"
    if year and year not in catalog.YEARS:
        return "unknown_year"
    if not make:
        return "ask_vehicle"
    if not model:
        return "ask_model" if year else "ask_model_and_year"
    return "ask_year"


class _Voice:
    def __init__(self, language: str) -> None:
        self._language = language

    def say(self, lines: list[str], values: dict[str, Any]) -> str:
        facts = _FACTS | values | self._phrases(values)
        text = self._sentence("space").join(self._sentence(line, **facts) for line in lines)
        return in_traditional(text) if self._language == "zh-Hant" else text

    def _sentence(self, name: str, **facts: Any) -> str:
        english, chinese = SENTENCES[name]
        return (english if self._language == "en" else chinese).format(**facts)

    def _phrases(self, values: dict[str, Any]) -> dict[str, str]:
        blades = (
            self._sentence(position, inches=inches, price=catalog.blade_price(inches))
            for position, inches in zip(_POSITIONS, values.get("inches", ()), strict=False)
        )
        comma = self._sentence("comma")
        return {
            "make": self._name(values["make"]),
            "vehicle": self._vehicle(values["make"], values["model"]),
            "vehicles": comma.join(self._vehicle(*each) for each in catalog.VEHICLES),
            "blades": comma.join(blades),
        }

    def _vehicle(self, make: str | None, model: str | None) -> str:
        local = self._name(model)
        sentence = "vehicle" if local == model else "translated"
        return self._sentence(sentence, make=self._name(make), model=model, local=local)

    def _name(self, name: str | None) -> str:
        _, chinese = (names.MAKES | names.MODELS).get(name or "", ("", ""))
        return chinese.partition("|")[0] if chinese and self._language != "en" else name or ""
