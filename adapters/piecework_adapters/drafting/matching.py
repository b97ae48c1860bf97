"""Matches an agent's field to dictionary fields by name, synonym, description and meaning.

Each suggestion has a confidence. It is sure only if nothing casts doubt on its name or its values.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Set
from functools import cache
from heapq import nlargest
from itertools import chain
from typing import NamedTuple

from piecework_adapters.connectors.agents import ForeignField
from piecework_adapters.drafting.context import DraftContext
from piecework_adapters.drafting.fit import fit
from piecework_adapters.drafting.names import overlap, words_in
from piecework_schemas.fields import CATCH_ALLS, Field
from piecework_schemas.imports import Basis, Role, Suggestion
from piecework_schemas.names import snake_case

#: The least confidence at which a match is applied automatically, and at which it is suggested.
SURE, _WORTH_SHOWING = 0.9, 0.45
_SUGGESTIONS = 3
_SAME_NAME, _SAME_ALIAS, _SAME_WORDS, _SYNONYM = 0.98, 0.95, 0.92, 0.91
#: For a synonym that nothing else bears out.
_BARE_SYNONYM = 0.6
#: Scales the score of a different name, so that it ranks below the same name even with a doubt.
_OTHER_NAME = 0.75
#: Scales the confidence if there is a doubt about the values.
_DOUBTED = 0.8
_SIMILAR_NAMES, _LEAST_SHARED = 20, 0.4
#: A word that occurs in more fields than this is too common to index.
_COMMON = 200
_TEXT_CHARS = 300
#: Enough of a word to tell it, whatever its ending: "summarize" and "summary".
_STEM_CHARS = 6
#: Qualifiers that do not change a noun's meaning.
_NEUTRAL = words_in("input output given some this full raw original optional required new your")
#: Words of a field's name that say only that it is a text.
_PLAIN = words_in("name text number calendar")
#: In a description, each of these says that a value is not simply what its name suggests.
_ENCODINGS = words_in(
    "id identifier uuid slug code iso abbreviation comma separated json base64 encoded regex "
    "syntax offset url sql graphql"
)
#: Many answers have a summary of themselves, and much HTML is no whole page. These names are sure
#: only where one of these stems is said nearby.
_CUES = {"summary": {"summar"}, "html": {"page", "web", "webpag", "websit", "site"}}
_Score = tuple[float, Basis]


class _Traits:
    def __init__(self, field: Field, synonyms: Iterable[str]) -> None:
        self.field = field
        self.names = {name: words_in(name) for name in (field.name, *field.aliases)}
        self.meaning = words_in(field.description[:_TEXT_CHARS])
        self.name_words = set[str]().union(*self.names.values())
        self.words = self.meaning.union(self.name_words, *map(words_in, synonyms))

    def basis(self, name: str) -> Basis:
        return "name" if name == self.field.name else "alias"


class _SimilarName(NamedTuple):
    """A dictionary field's name or alias that shares words with the agent's name for its field."""

    traits: _Traits
    basis: Basis
    shared: float
    lacking: set[str]


def meaning_text(foreign: ForeignField) -> str:
    """What is embedded of an agent's field."""
    return f"{snake_case(foreign.name).replace('_', ' ')}: {foreign.description[:_TEXT_CHARS]}"


def context_of(name: str, description: str) -> set[str]:
    """The words that describe an operation."""
    return words_in(f"{snake_case(name)} {description[:_TEXT_CHARS]}")


def stems_in(words: Iterable[str]) -> set[str]:
    return {word[:_STEM_CHARS] for word in words}


class Matcher:
    def __init__(self, context: DraftContext) -> None:
        self._approved = context.approved
        self._nearest = context.nearest
        fields = {field.name: field for field in self._approved.values()}
        synonyms = {name: context.synonyms.get(name, ()) for name in fields}
        self._traits = {name: _Traits(field, synonyms[name]) for name, field in fields.items()}
        pairs = self._traits.items()
        self._by_synonym = _index((name, set(each)) for name, each in synonyms.items())
        self._by_name_word = _index((name, traits.name_words) for name, traits in pairs)
        self._by_meaning_word = _index((name, traits.meaning) for name, traits in pairs)
        self._prose = [each for each in self._traits.values() if _is_prose(each.field)]
        # A large API has the same names and descriptions over and over.
        self._similar_names = cache(self._find_similar_names)
        self._meanings = cache(self._find_meanings)

    def suggest(self, foreign: ForeignField, role: Role, context: Set[str]) -> list[Suggestion]:
        """Suggestions, the likeliest first. `context` has the words that describe the operation."""
        name, description = snake_case(foreign.name), foreign.description[:_TEXT_CHARS]
        scores = self._likenesses(name, description, context)
        nearest = self._nearest.get(meaning_text(foreign), {}) if self._nearest else {}
        by_meaning = ((field, (_OTHER_NAME * alike, "meaning")) for field, alike in nearest.items())
        for field, score in chain(by_meaning, self._synonyms(name, description, context)):
            scores[field] = max(scores.get(field, score), score)  # type: ignore[assignment]
        if same := self._same_name(name):
            scores[same[0]] = same[1]
        cue = _CUES.get(name) if role == "output" or name != "summary" else None
        if same and cue and cue.isdisjoint(stems_in({*context, *(words_in(description) - {name})})):
            scores[same[0]] = _OTHER_NAME, same[1][1]
        found = (_weighed(foreign, role, self._traits[each], *scores[each]) for each in scores)
        return _likeliest(_without_ties([each for each in found if each]))

    def suggest_content(
        self, foreign: ForeignField, context: Set[str], input_fields: Iterable[str]
    ) -> list[Suggestion]:
        """What a catch-all output may hold, going by the operation and by what it is given.

        An operation that takes a `page_url` and gives a `text` may well give a `page_text`.
        """
        subjects = {name.partition("_")[0] for name in input_fields}
        own = words_in(snake_case(foreign.name))
        stems = stems_in({*context, *subjects, *own})
        doubt = "The agent does not say what its answer holds."
        return _likeliest(
            Suggestion(it.field.name, _content_score(words, subjects, own), "description", doubt)
            for it in self._prose
            if (words := it.names[it.field.name]) and it.field.name not in input_fields
            if stems_in(words) <= stems and fit(foreign, "output", it.field)
        )

    def _same_name(self, name: str) -> tuple[str, _Score] | None:
        if field := self._approved.get(name):
            score: _Score = (_SAME_NAME, "name") if name == field.name else (_SAME_ALIAS, "alias")
            return field.name, score
        head, of, owner = name.partition("_of_")
        if of and (field := self._approved.get(f"{owner}_{head}")):
            return field.name, (_SAME_WORDS, "name")
        return None

    def _synonyms(
        self, name: str, description: str, context: Set[str]
    ) -> Iterator[tuple[str, _Score]]:
        """A synonym of one word is sure only if the rest of the field's name is said nearby.

        So `query` is a `search_query` where its description has "search", and a `sql_statement`
        where it has "SQL". What the operation's description says counts for a little less.
        """
        own, said = words_in(name), words_in(description)
        for field in self._by_synonym.get(name, ()):
            traits = self._traits[field]
            rest = traits.names[field] - own - _PLAIN
            is_supported = rest & said or len((said - own) & traits.meaning) > 1
            if "_" in name or not rest or is_supported:
                yield field, (_SYNONYM, "synonym")
            else:
                yield field, (SURE if rest & context else _BARE_SYNONYM, "synonym")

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


def _index(fields: Iterable[tuple[str, set[str]]]) -> dict[str, list[str]]:
    index = defaultdict(list)
    for name, words in sorted(fields):
        for word in words:
            index[word].append(name)
    return {word: names for word, names in index.items() if len(names) <= _COMMON}


def _is_prose(field: Field) -> bool:
    rules = field.schema.keys() - {"type", "minLength", "maxLength"}
    return field.schema.get("type") == "string" and not rules and field.name not in CATCH_ALLS


def _content_score(words: set[str], subjects: set[str], own: set[str]) -> float:
    return round(0.5 + 0.1 * bool(words & subjects) + 0.05 * bool(words & own), 2)


def _likeliest(found: Iterable[Suggestion]) -> list[Suggestion]:
    shown = (each for each in found if each.confidence >= _WORTH_SHOWING)
    return sorted(shown, key=lambda each: (-each.confidence, each.field))[:_SUGGESTIONS]


def _without_ties(found: list[Suggestion]) -> list[Suggestion]:
    """Where two fields are equally sure, neither is."""
    best = max((each.confidence for each in found), default=0)
    if best < SURE or sum(each.confidence == best for each in found) == 1:
        return found
    doubt = "It fits another field as well."
    return [
        Suggestion(it.field, _OTHER_NAME, it.basis, doubt) if it.confidence >= SURE else it
        for it in found
    ]


def _weighed(
    foreign: ForeignField, role: Role, traits: _Traits, confidence: float, basis: Basis
) -> Suggestion | None:
    if not (found := fit(foreign, role, traits.field)):
        return None
    is_same_name = confidence >= SURE
    doubt = (_doubt_of_name(foreign, role, traits) if is_same_name else None) or found.doubt
    if doubt and (is_same_name or found.type or found.unit):
        confidence *= _DOUBTED
    if snake_case(foreign.name) == traits.field.name:
        doubt = doubt or (None if is_same_name else "Nothing else says that it means the same.")
    elif not is_same_name:
        doubt = f"The names differ. {doubt or ''}".strip()
    return Suggestion(traits.field.name, round(confidence, 2), basis, doubt, found.type, found.unit)


def _doubt_of_name(foreign: ForeignField, role: Role, traits: _Traits) -> str | None:
    """A one-word name is often ambiguous: a commit's `message`, or a program's `language`."""
    name, description = snake_case(foreign.name), foreign.description[:_TEXT_CHARS].casefold()
    said = words_in(description)
    if traits.field.name not in CATCH_ALLS and (odd := sorted(said & _ENCODINGS - traits.words)):
        return f"The agent's description has the word \"{odd[0]}\", and the field's does not."
    if "_" in name:
        return None
    qualifiers = words_in(" ".join(re.findall(rf"(\w+) {name}\b", description)))
    if strange := sorted(qualifiers - traits.words - _NEUTRAL):
        return f'The agent calls it "{strange[0]} {name}".'
    is_supported = len((said - words_in(name)) & traits.meaning) > 1
    if (name, role) == ("message", "output") and not is_supported:
        return 'An answer\'s "message" is mostly a line about its status.'
    return None
