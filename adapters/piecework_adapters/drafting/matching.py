"""Matches an agent's field to dictionary fields by name, description and schema.

Each suggestion has a confidence, which is lowered if the types, units or rules differ.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Set
from contextlib import suppress
from functools import cache
from heapq import nlargest
from itertools import chain
from typing import Any, NamedTuple, cast, get_args

from piecework_adapters.connectors.agents import ForeignField
from piecework_adapters.drafting.names import overlap, snake_case, words_in
from piecework_schemas.fields import Field, FieldProposal, fingerprint
from piecework_schemas.imports import Basis, Role, Suggestion
from piecework_schemas.manifests import SimpleType
from piecework_schemas.mappings import _scale_between

_Schema = dict[str, Any]
_STATED_UNIT = re.compile(r"(?:\bin |\()([a-z]{1,12})\b")
_BOUNDS = ("minimum", "maximum")
#: The least confidence at which a match is applied automatically, and at which it is suggested.
SURE, _WORTH_SHOWING = 0.9, 0.45
_SUGGESTIONS = 3
_SAME_NAME, _SAME_ALIAS, _SAME_WORDS = 0.98, 0.95, 0.92
#: Scales the score of a different name, so that it ranks below the same name even with a doubt.
_OTHER_NAME = 0.75
#: Scales the confidence if there is a doubt about the values.
_DOUBTED = 0.8
_SIMILAR_NAMES, _LEAST_SHARED = 20, 0.4
#: A word that occurs in more fields than this is too common to index.
_COMMON = 200
_TEXT_CHARS = 300
#: Qualifiers that do not change a noun's meaning.
_NEUTRAL = words_in("input output given some this full raw original optional required new your")
_FIGURES = {"n", "num", "number", "count", "total", "amount", "size", "length", "score", "value"}
_Score = tuple[float, Basis]


class _Traits:
    def __init__(self, field: Field) -> None:
        self.field = field
        self.names = {name: words_in(name) for name in (field.name, *field.aliases)}
        self.meaning = words_in(field.description[:_TEXT_CHARS])
        self.name_words = set[str]().union(*self.names.values())

    def basis(self, name: str) -> Basis:
        return "name" if name == self.field.name else "alias"


class _SimilarName(NamedTuple):
    """A dictionary field's name or alias that shares words with the agent's name for its field."""

    traits: _Traits
    basis: Basis
    shared: float
    lacking: set[str]


class Matcher:
    """`approved` has each field under its name, its aliases and its former names."""

    def __init__(self, approved: dict[str, Field]) -> None:
        self._approved = approved
        fields = {field.name: field for field in approved.values()}
        self._traits = {name: _Traits(field) for name, field in fields.items()}
        pairs = self._traits.items()
        self._by_name_word = _index((name, traits.name_words) for name, traits in pairs)
        self._by_meaning_word = _index((name, traits.meaning) for name, traits in pairs)
        # A large API has the same names and descriptions over and over.
        self._similar_names = cache(self._find_similar_names)
        self._meanings = cache(self._find_meanings)

    def suggest(self, foreign: ForeignField, role: Role, context: Set[str]) -> list[Suggestion]:
        """Suggestions, the likeliest first. `context` has the words that describe the operation."""
        name = snake_case(foreign.name)
        scores = self._likenesses(name, foreign.description[:_TEXT_CHARS], context)
        if same := self._same_name(name):
            scores[same[0]] = same[1]
        found = (_weighed(foreign, role, self._traits[each], *scores[each]) for each in scores)
        shown = (each for each in found if each and each.confidence >= _WORTH_SHOWING)
        return sorted(shown, key=lambda each: (-each.confidence, each.field))[:_SUGGESTIONS]

    def _same_name(self, name: str) -> tuple[str, _Score] | None:
        if field := self._approved.get(name):
            score: _Score = (_SAME_NAME, "name") if name == field.name else (_SAME_ALIAS, "alias")
            return field.name, score
        head, of, owner = name.partition("_of_")
        if of and (field := self._approved.get(f"{owner}_{head}")):
            return field.name, (_SAME_WORDS, "name")
        return None

    def _likenesses(self, name: str, description: str, context: Set[str]) -> dict[str, _Score]:
        """Scores other names.

        One scores higher if the context has its missing words, as `fetch_page` has for `url` and
        `page_url`.
        """
        words, meanings = self._meanings(name, description)
        scores: dict[str, _Score] = {
            field: (1.2 * alike, "description") for field, alike in meanings.items() if alike >= 0.5
        }
        for traits, basis, shared, lacking in self._similar_names(name):
            field, is_nearby = traits.field.name, lacking - words <= context
            score = 0.6 * shared + 0.25 * is_nearby + 0.3 * meanings.get(field, 0)
            scores[field] = max(scores.get(field, (0, basis)), (score, basis))
        return {
            field: (_OTHER_NAME * min(1, score), basis)
            for field, (score, basis) in scores.items()
            if _OTHER_NAME * score >= _WORTH_SHOWING
        }

    def _find_similar_names(self, name: str) -> list[_SimilarName]:
        words = words_in(name)
        fields = {field for word in words for field in self._by_name_word.get(word, ())}
        found = [
            _SimilarName(traits, traits.basis(own), shared, own_words - words)
            for traits in map(self._traits.__getitem__, sorted(fields))
            for own, own_words in traits.names.items()
            if (shared := overlap(words, own_words)) >= _LEAST_SHARED
        ]
        return nlargest(_SIMILAR_NAMES, found, key=lambda each: each.shared)

    def _find_meanings(self, name: str, description: str) -> tuple[set[str], dict[str, float]]:
        """A description's words, and its similarity to each field's that shares several of them."""
        if not (words := words_in(description)):
            return words, {}
        words |= words_in(name)
        shared = Counter(chain.from_iterable(self._by_meaning_word.get(w, ()) for w in words))
        return words, {
            field: 2 * count / (len(words) + len(self._traits[field].meaning))
            for field, count in shared.items()
            if count > 1
        }


class Fit(NamedTuple):
    doubt: str | None = None
    #: The agent's own type and unit, where they are not the field's.
    type: SimpleType | None = None
    unit: str | None = None


def fit(foreign: ForeignField, role: Role, field: FieldProposal) -> Fit | None:
    """How the two fields' values fit each other. None if no mapping could convert them."""
    theirs, ours = type_of(foreign.schema), type_of(field.schema)
    sent, taken = (ours, theirs) if role == "input" else (theirs, ours)
    unit, unit_doubt = _unit(foreign, field)
    if sent == taken or (sent, taken) == ("integer", "number"):
        return Fit(unit_doubt or _rule_doubt(foreign.schema, role, field.schema), unit=unit)
    if theirs is None or ours is None:
        return Fit("One of the two has no single type.")
    if (role, theirs) == ("output", "string") and not _may_be_a_figure(foreign, field):
        return None
    if {theirs, ours} <= set(get_args(SimpleType)):
        doubt = f"The agent's type is {theirs}, and the field's is {ours}."
        return Fit(doubt, cast(SimpleType, theirs), unit)
    return None


def _may_be_a_figure(foreign: ForeignField, field: FieldProposal) -> bool:
    """Whether a text that an agent gives could be a number or a switch, rather than prose."""
    if not foreign.schema.keys().isdisjoint(("pattern", "format", "enum")):
        return True
    words = set(snake_case(foreign.name).split("_"))
    return not words.isdisjoint(_FIGURES.union(field.name.split("_")) - {"text"})


def type_of(schema: Any) -> str | None:
    """The schema's only type besides null, or None if it has several."""
    if not isinstance(schema, dict):
        return None
    branches = schema.get("anyOf") or schema.get("oneOf") or ()
    declared = schema.get("type") or [type_of(each) for each in branches if not _is_null(each)]
    kinds = set(declared if isinstance(declared, list) else [declared]) - {"null"}
    return kinds.pop() if len(kinds) == 1 else None


def _is_null(schema: Any) -> bool:
    return isinstance(schema, dict) and schema.get("type") == "null"


def _unit(foreign: ForeignField, field: FieldProposal) -> tuple[str | None, str | None]:
    """The agent's unit if it differs, and a doubt unless the two are clearly the same."""
    named = snake_case(foreign.name).split("_")
    if not field.unit or field.unit in named:
        return None, None
    if field.unit == "currency":
        return None, "An amount may be in another currency, or in cents."
    for word in (*named[-1:], *_STATED_UNIT.findall(foreign.description.lower())):
        with suppress(ValueError):
            scale = _scale_between(word, field.unit)
            if scale.factor == 1 and not scale.offset:
                return None, None
            return word, f"The agent seems to count in {word}, and the field is in {field.unit}."
    return None, f"The field is in {field.unit}." if _is_measure(field.unit) else None


def _is_measure(unit: str) -> bool:
    """Whether the unit can be converted. A count, such as of words, cannot."""
    try:
        _scale_between(unit, unit)
    except ValueError:
        return False
    return True


def _rule_doubt(theirs: _Schema, role: Role, ours: _Schema) -> str | None:
    if fingerprint(theirs) == fingerprint(ours):
        return None
    sent, taken = (ours, theirs) if role == "input" else (theirs, ours)
    if (allowed := _choices(taken)) and not (_choices(sent) or {b""}) <= allowed:
        return "They allow different values."
    if (theirs.get("format") == "file") != (ours.get("format") == "file"):
        return "Only one of the two is an uploaded file."
    if any(theirs[key] != ours[key] for key in _BOUNDS if key in theirs and key in ours):
        return "Their ranges differ."
    if _is_spelt_otherwise(theirs, ours):
        return "Their formats differ."
    return _inner_doubt(theirs, role, ours)


def _is_spelt_otherwise(theirs: _Schema, ours: _Schema) -> bool:
    rules = ("format", "pattern", "contentEncoding")
    return any(theirs[key] != ours[key] for key in rules if key in theirs and key in ours)


def _inner_doubt(theirs: _Schema, role: Role, ours: _Schema) -> str | None:
    if type_of(ours) == "object":
        return "Their properties differ."
    if type_of(ours) != "array":
        return None
    their_items, our_items = theirs.get("items"), ours.get("items")
    if not type_of(our_items) or type_of(their_items) != type_of(our_items):
        return "Their items differ."
    return _rule_doubt(cast(_Schema, their_items), role, cast(_Schema, our_items))


def _choices(schema: _Schema) -> set[bytes]:
    values = [schema["const"]] if "const" in schema else schema.get("enum", ())
    return {fingerprint({"const": value}) for value in values if value is not None}


def _index(fields: Iterable[tuple[str, set[str]]]) -> dict[str, list[str]]:
    index = defaultdict(list)
    for name, words in sorted(fields):
        for word in words:
            index[word].append(name)
    return {word: names for word, names in index.items() if len(names) <= _COMMON}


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
    """A one-word name is often ambiguous: a commit's `message`, or a program's `language`."""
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
