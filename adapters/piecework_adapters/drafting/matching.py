"""Which of the dictionary's fields a foreign one may be, and how sure that is."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Set

from piecework_adapters.drafting.fits import fit
from piecework_adapters.drafting.words import overlap, snake_case, words_in
from piecework_adapters.foreign.agents import ForeignField
from piecework_schemas.fields import Field
from piecework_schemas.imports import Basis, Role, Suggestion

#: A match is applied unasked from the first, and worth showing from the second.
SURE, WORTH_SHOWING = 0.9, 0.5
SUGGESTIONS = 3
_SAME_NAME, _SAME_ALIAS, _SAME_WORDS, _AT_BEST_DOUBTFUL = 0.98, 0.95, 0.92, 0.85
#: What a doubt about the values leaves of a confidence.
_DOUBTED = 0.8
_CANDIDATES = 12
#: A word that more fields than this have tells nothing about any of them.
_COMMON = 200
_TEXT_CHARS = 300
#: Words that come before a noun without making it another thing.
_NEUTRAL = words_in("input output given some this full raw original optional required new your")


class _Traits:
    def __init__(self, field: Field) -> None:
        self.field = field
        self.names = {name: words_in(name) for name in (field.name, *field.aliases)}
        self.meaning = words_in(field.description[:_TEXT_CHARS])
        self.name_words = set[str]().union(*self.names.values())


class Matcher:
    """`approved` has each field under its name, its aliases and its former names."""

    def __init__(self, approved: dict[str, Field]) -> None:
        self._approved = approved
        fields = {field.name: field for field in approved.values()}
        self._traits = {name: _Traits(field) for name, field in fields.items()}
        pairs = self._traits.items()
        self._by_name_word = _index((name, traits.name_words) for name, traits in pairs)
        self._by_meaning_word = _index((name, traits.meaning) for name, traits in pairs)

    def suggest(self, foreign: ForeignField, role: Role, context: Set[str]) -> list[Suggestion]:
        """The likeliest first. `context` has the words of the field's operation."""
        name = snake_case(foreign.name)
        words, meaning = words_in(name), words_in(foreign.description[:_TEXT_CHARS])
        found = []
        for traits in self._candidates(name, words, meaning):
            same = self._by_name(name, words, traits)
            confidence, basis = same or _by_likeness(words, meaning, context, traits)
            if confidence >= WORTH_SHOWING:
                found.append(_weighed(foreign, role, traits, confidence, basis))
        shown = (each for each in found if each and each.confidence >= WORTH_SHOWING)
        return sorted(shown, key=lambda each: (-each.confidence, each.field))[:SUGGESTIONS]

    def _candidates(self, name: str, words: set[str], meaning: set[str]) -> list[_Traits]:
        votes: Counter[str] = Counter()
        for word in sorted(words):
            votes.update(3 * self._by_name_word.get(word, []))
        for word in sorted(meaning):
            votes.update(self._by_meaning_word.get(word, []))
        names = {each for each, count in votes.most_common(_CANDIDATES) if count > 1}
        if exact := self._approved.get(name):
            names.add(exact.name)
        return [self._traits[each] for each in names]

    def _by_name(self, name: str, words: set[str], traits: _Traits) -> tuple[float, Basis] | None:
        if name == traits.field.name:
            return _SAME_NAME, "name"
        if self._approved.get(name) is traits.field:
            return _SAME_ALIAS, "alias"
        for own, own_words in traits.names.items():
            if len(words) > 1 and words == own_words and _is_rewording(name, own):
                return _SAME_WORDS, "name" if own == traits.field.name else "alias"
        return None


def _index(fields: Iterable[tuple[str, set[str]]]) -> dict[str, list[str]]:
    index = defaultdict(list)
    for name, words in sorted(fields):
        for word in words:
            index[word].append(name)
    return {word: names for word, names in index.items() if len(names) <= _COMMON}


def _is_rewording(name: str, own: str) -> bool:
    """`title_of_page` is `page_title`, but `from_language` is not `to_language`."""
    return "_of_" in name and name.split("_of_")[0].endswith(own.rpartition("_")[2])


def _by_likeness(
    words: set[str], meaning: set[str], context: Set[str], traits: _Traits
) -> tuple[float, Basis]:
    """A name counts for more where what it lacks is said nearby, as `url` is in `fetch_page`."""
    nearby = words | meaning | set(context)
    of_name, own = max(
        (0.6 * overlap(words, own) + 0.25 * bool(own & words and own <= nearby), name)
        for name, own in traits.names.items()
    )
    of_meaning = overlap(meaning | words, traits.meaning) if meaning else 0.0
    confidence = min(_AT_BEST_DOUBTFUL, max(of_name + 0.3 * of_meaning, of_meaning))
    if of_meaning > of_name:
        return confidence, "description"
    return confidence, "name" if own == traits.field.name else "alias"


def _weighed(
    foreign: ForeignField, role: Role, traits: _Traits, confidence: float, basis: Basis
) -> Suggestion | None:
    if not (found := fit(foreign, role, traits.field)):
        return None
    is_same_name = confidence >= SURE
    doubt = found.doubt or (_doubt_of_name(foreign, role, traits) if is_same_name else None)
    if doubt:
        confidence *= _DOUBTED
    elif not is_same_name:
        doubt = "The names differ."
    return Suggestion(traits.field.name, round(confidence, 2), basis, doubt, found.type, found.unit)


def _doubt_of_name(foreign: ForeignField, role: Role, traits: _Traits) -> str | None:
    """One word often names different things: a commit's `message`, a program's `language`."""
    name, schema = snake_case(foreign.name), traits.field.schema
    if "_" in name:
        return None
    description = foreign.description[:_TEXT_CHARS].casefold()
    qualifiers = words_in(" ".join(re.findall(rf"(\w+) {name}\b", description)))
    if strange := sorted(qualifiers - traits.meaning - traits.name_words - _NEUTRAL):
        return f'The agent calls it "{strange[0]} {name}".'
    is_borne_out = len((words_in(description) - words_in(name)) & traits.meaning) > 1
    if any(schema.get(rule) != foreign.schema.get(rule) for rule in ("pattern", "format")):
        return None if is_borne_out else "Their formats may differ."
    if (name, role) == ("message", "output") and not is_borne_out:
        return 'An answer\'s "message" is mostly a line about its status.'
    return None
