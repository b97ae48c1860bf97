"""Which vehicle a message is about, as the slots `make`, `model` and `year`."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from piecework.examples.wiper_shop import names
from piecework.examples.wiper_shop.catalog import VEHICLES
from piecework.examples.wiper_shop.scripts import HAN, words
from piecework.examples.wiper_shop.years import VEHICLE, with_years_in_digits, years_in

#: The make of a vehicle that the shop does not list. Its model is then the customer's own word.
OTHER = "other"
_NAME_CHARS = 30

_MAKE_OF = {model: make for make, model in VEHICLES}
_NAMES = (
    (OTHER, OTHER, words(*names.OTHER_MODELS)),
    *((_MAKE_OF[model], model, words(*said)) for model, said in names.MODELS.items()),
    *((make, None, words(*said)) for make, said in names.MAKES.items()),
    (OTHER, OTHER, words(*names.OTHER_MAKES)),
)
_NAME = re.compile("|".join(f"({pattern})" for _, _, pattern in _NAMES))
_ORDINARY = re.compile(words(*names.ORDINARY_WORDS))
_STRANGE_WORD = re.compile(rf"[A-Za-z][A-Za-z0-9-]+|{HAN}{{2,}}|(?<!\d)\d{{3}}[a-z]+")
_BESIDE_A_YEAR = re.compile(r" ?(?:\d+ ?)?[,(-]?年?款?的? ?")
_CHANGING = re.compile(words(r"actually|instead|switch(?:ed)?|meant?"))
_OWNED = re.compile(
    words(
        r"(?:drive|driving|own|(?:car|vehicle|truck|mine) is(?: actually)?) an?",
        r"车(?:其实)?是|开的是|我开|换[成了]|改成",
    )
    + " ?(?:[一辆台]+)?$"
)
#: These may lead to anything, so the word after them must look like a name.
_SUGGESTED = re.compile(
    words(r"(?:about|for|it'?s|it is|have|got|to|actually|instead) (?:an?|my|the)|my \w+'s") + " $"
)
_RETRACTED = re.compile(
    words(r"scratch that|my (?:mistake|bad)|oops|actually|i meant?|no wait") + "[,:]? (?:an? )?$"
)
_ONLY_A_NAME = re.compile(r"[A-Z][\w-]+(?: [A-Z\d][\w-]*){1,2}[.!]?")
_DENIED = re.compile(
    words(
        r"(?:not|isn'?t|no longer|instead of|rather than|sold|forget|n'?t (?:have|drive))"
        r"(?: (?:for|about|have))?(?: (?:an?|the|my))?",
        r"(?<!是)不是|不要|卖了|不开",
    )
    + rf"[ '\d年款的{VEHICLE}]*$"
)
_BARE_MODEL = re.compile(r"(?i)(?:it'?s )?(?:an? |the |是)?([3sxy]|[^\W\d]\w+)(?:,? \d{4})?[.。]?")
_SAME_YEAR = re.compile(words("same year", "同一?年|年份(?:一样|不变|相同)"))
_ANOTHER_VEHICLE = re.compile(
    words(
        r"(?:another|different|other|wrong|second|change(?: the| my)?) (?:car|vehicle|truck|model)",
        r"(?:另外?一?|换一?)[辆台个]车|(?:别的|其他|其它)车|换车|车型?(?:不对|错了)",
    )
)


class _Vehicle(NamedTuple):
    make: str
    model: str | None
    place: range


def vehicle_slots(
    text: str, known: Mapping[str, Any], *, is_only_an_answer: bool
) -> dict[str, Any]:
    """The slots that a folded message fills or empties."""
    text = with_years_in_digits(text)
    if is_only_an_answer and known["make"] and not known["model"]:
        text = _with_its_make(text, known["make"])
    masked = _NAME.sub(lambda name: VEHICLE * len(name[0]), text)
    years = list(years_in(masked, is_awaited=bool(known["make"]) and not known["year"]))
    vehicles = _vehicles(text, masked, [place for _, place in years])
    meant = [each for each in vehicles if not _is_denied(masked, each.place)]
    slots = _named(meant, known) if meant else _withdrawn(text, vehicles, known)
    if slots and _SAME_YEAR.search(text):
        return slots | {"year": known["year"]}
    if "year" in slots:
        return slots
    return slots | _dated(years, masked, meant, {**known, **slots})


def without_names(text: str) -> str:
    return _NAME.sub(" ", text)


def _with_its_make(text: str, make: str) -> str:
    """The answer to "Which Tesla?" may be a bare "3" or "Y"."""
    if _NAME.search(text) or not (answer := _BARE_MODEL.fullmatch(text)):
        return text
    return f"{make} {'Model ' if len(answer[1]) == 1 else ''}{text[answer.start(1) :]}"


def _vehicles(text: str, masked: str, years: list[range]) -> list[_Vehicle]:
    listed = _joined(list(_listed(text)), text)
    if any(each.model for each in listed):
        return listed
    for word in _strange_words(masked):
        place = range(*word.span())
        if (
            any(_follows(text, place, each.place) for each in listed)
            or any(_BESIDE_A_YEAR.fullmatch(_between(text, each, place)) for each in years)
            or _is_introduced(text, place)
        ):
            return [_Vehicle(OTHER, word[0].lower()[:_NAME_CHARS], place)]
    return listed


def _listed(text: str) -> Iterator[_Vehicle]:
    for name in _NAME.finditer(text):
        make, model, _ = _NAMES[(name.lastindex or 0) - 1]
        yield _Vehicle(make, name[0].lower() if model == OTHER else model, range(*name.span()))


def _joined(listed: list[_Vehicle], text: str) -> list[_Vehicle]:
    """A make and the model after it are one vehicle, and an unknown one if they do not agree."""
    vehicles: list[_Vehicle] = []
    for each in listed:
        last = vehicles[-1] if vehicles else None
        if last and _is_make_of(last, each, text):
            place = range(last.place.start, each.place.stop)
            vehicles[-1] = _Vehicle(
                each.make if each.make == last.make else OTHER, each.model, place
            )
        else:
            vehicles.append(each)
    return vehicles


def _is_make_of(first: _Vehicle, second: _Vehicle, text: str) -> bool:
    between = _between(text, first.place, second.place)
    return first.model not in _MAKE_OF and bool(re.fullmatch(r"[ \d年款的-]*", between))


def _strange_words(masked: str) -> Iterator[re.Match[str]]:
    return _STRANGE_WORD.finditer(_ORDINARY.sub(lambda word: "|" * len(word[0]), masked))


def _follows(text: str, word: range, make: range) -> bool:
    return make.start < word.start and text[make.stop : word.start].strip() in ("", "的")


def _between(text: str, first: range, second: range) -> str:
    return text[min(first.stop, second.stop) : max(first.start, second.start)]


def _is_introduced(text: str, place: range) -> bool:
    before, word = text[: place.start][-40:], text[place.start : place.stop]
    looks_like_a_name = word[0].isupper() or any(map(str.isdigit, word))
    if _RETRACTED.search(before) and _ONLY_A_NAME.fullmatch(text[place.start :]):
        return True
    is_suggested = _SUGGESTED.search(before) and (looks_like_a_name or _CHANGING.search(text))
    return bool(is_suggested or _OWNED.search(before))


def _is_denied(masked: str, place: range) -> bool:
    return bool(_DENIED.search(masked[: place.start][-50:]))


def _named(meant: list[_Vehicle], known: Mapping[str, Any]) -> dict[str, Any]:
    """Beside another vehicle, the one already known is the one being left. Two new are none."""
    whole = [each for each in meant if each.model] or meant
    choices = {(each.make, each.model) for each in whole}
    if len(choices) > 1:
        choices.discard((known["make"], known["model"]))
    if len(choices) > 1:
        return {"make": None, "model": None, "year": None}
    make, model = choices.pop()
    return {"make": make, "model": model} if model else {"make": make}


def _withdrawn(text: str, denied: list[_Vehicle], known: Mapping[str, Any]) -> dict[str, Any]:
    is_denied = any(
        each.make == known["make"] and each.model in (None, known["model"]) for each in denied
    )
    return {"make": None, "model": None} if is_denied or _ANOTHER_VEHICLE.search(text) else {}


def _dated(
    years: list[tuple[int, range]], masked: str, meant: list[_Vehicle], known: Mapping[str, Any]
) -> dict[str, Any]:
    """Of several years, a vehicle's is the nearest. With no vehicle, it is the one that is new."""
    said = [(year, place) for year, place in years if not _is_denied(masked, place)]
    if not said:
        return {"year": None} if known["year"] in (year for year, _ in years) else {}
    if len({each.model for each in meant if each.model}) > 1:
        chosen = next(each.place for each in meant if each.model == known["model"])
        return {"year": min(said, key=lambda each: _gap(each[1], chosen))[0]}
    choices = {year for year, _ in said}
    if len(choices) > 1:
        choices.discard(known["year"])
    return {"year": choices.pop() if len(choices) == 1 else None}


def _gap(first: range, second: range) -> int:
    return max(first.start - second.stop, second.start - first.stop)
