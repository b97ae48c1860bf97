"""The shop's parser: rules first, then any model for what they make nothing of."""

import re
from contextlib import suppress
from typing import Any, Literal

from msgspec import Struct

from piecework import Context
from piecework.examples.wiper_shop.intents import intents_in
from piecework.examples.wiper_shop.mentions import OTHER, vehicle_slots, without_names
from piecework.examples.wiper_shop.scripts import HAN, folded, script_of, words
from piecework.kit import Heard, Model, ModelError

MESSAGE_CHARS = 2_000
_ANSWER_TOKENS = 300
_VEHICLE_CHARS = 60
_IN_ANY_LANGUAGE = re.compile(words("ok|okay|hi|[a-z]{1,2}"))
_INSTRUCTIONS = (
    "This is a customer's message to a wiper-blade shop. List what it asks about or wants: "
    "proceed is a wish to buy, decline a clear refusal, and haggle a request for a lower price. "
    "If it says which vehicle is theirs, give that in English, as YEAR MAKE MODEL with the year "
    "in digits. Leave out whatever it does not say."
)


class _Reading(Struct):
    intents: list[
        Literal[
            "proceed", "decline", "haggle", "fitting", "warranty", "lifespan", "payment",
            "pickup", "delivery", "price",
        ]
    ]  # fmt: skip
    vehicle: str | None


async def parse(message: str, stage: str, known: dict[str, Any], context: Context) -> Heard:
    # Folding can make a text longer.
    if len(message) > MESSAGE_CHARS or len(text := folded(message)) > MESSAGE_CHARS:
        return Heard(frozenset({"too_long"}))
    intents = intents_in(text)
    slots = vehicle_slots(text, known, is_only_an_answer=not intents)
    if not (intents or slots) and re.search(r"\w", text):
        intents, slots = await _read_by_model(message, known, context)
    is_same_vehicle = all(known[name] == value for name, value in slots.items())
    if "haggle" in intents and is_same_vehicle and stage in ("offered", "confirming"):
        slots["haggled"] = True
    if is_same_vehicle and stage == "done" and _wants_another(intents, slots):
        intents.add("restart")
        slots = {name: known[name] for name in ("make", "model", "year")}
    return Heard(frozenset(intents), slots)


def _wants_another(intents: set[str], slots: dict[str, Any]) -> bool:
    """To name the whole vehicle again, and not in a question about the order, is to ask anew."""
    is_named = slots.keys() >= {"model", "year"}
    return "another" in intents or (is_named and intents <= {"proceed", "price", "greeting"})


async def _read_by_model(
    message: str, known: dict[str, Any], context: Context
) -> tuple[set[str], dict[str, Any]]:
    if model := Model.configured():
        with suppress(ModelError):
            reading = await model.extract(
                _Reading, _INSTRUCTIONS, message, context, max_tokens=_ANSWER_TOKENS
            )
            return set(reading.intents), _slots_of(reading.vehicle or "", known)
    return set(), {}


def _slots_of(vehicle: str, known: dict[str, Any]) -> dict[str, Any]:
    if not (name := folded(vehicle[:_VEHICLE_CHARS])):
        return {}
    return vehicle_slots(name, known, is_only_an_answer=True) or {
        "make": OTHER,
        "model": name.lower(),
    }


def language_of(message: str, earlier: str | None) -> str:
    """One of "en", "zh-Hans" and "zh-Hant". A name, a year or an "ok" keeps the earlier one."""
    message = message[:MESSAGE_CHARS]
    text = without_names(folded(message))
    has_english = re.search("(?i)[a-z]", _IN_ANY_LANGUAGE.sub("", text))
    if re.search(HAN, text) or (re.search(HAN, message) and not has_english):
        return script_of(message) or ("zh-Hant" if earlier == "zh-Hant" else "zh-Hans")
    return "en" if has_english else earlier or "en"
