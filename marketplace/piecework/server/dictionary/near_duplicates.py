"""Near-duplicate detection: the existing fields that may already mean what a proposal does."""

import asyncio
import logging
from collections.abc import Iterable
from difflib import SequenceMatcher
from functools import cached_property
from heapq import nlargest
from itertools import pairwise, product
from operator import mul

from piecework.server.dictionary.dictionary import FieldEntry
from piecework_adapters.drafting.names import overlap, words_in
from piecework_adapters.llm.interfaces import Embedder, ModelError
from piecework_schemas.fields import Likeness, NearDuplicate, fingerprint

log = logging.getLogger(__name__)

NEAR_DUPLICATES = 5
EMBEDDING_SECONDS = 10
_TEXTS_PER_EMBEDDING = 64

#: The least likeness, from 0 to 1, at which each measure is worth a reviewer's look.
_SPELLING, _NAME_WORDS, _DESCRIPTION_WORDS, _COSINE = 0.85, 0.7, 0.5, 0.75
_LETTER_PAIRS = 0.65
_SAME_TYPE = 0.2
#: Many fields are a plain text or number. A schema with one of these is shared less by chance.
_DISTINCTIVE_KEYWORDS = {"enum", "const", "pattern", "format", "properties", "contentMediaType"}


async def near_duplicates(
    proposals: list[FieldEntry], known: list[FieldEntry], embedder: Embedder | None
) -> list[list[NearDuplicate]]:
    """For each proposal, the most similar fields among `known`."""
    if embedder and proposals:
        await embed_fields([*proposals, *known], embedder)
    return await asyncio.to_thread(_compare, proposals, known)


async def embed_fields(entries: list[FieldEntry], embedder: Embedder) -> None:
    """Embeds their descriptions. If the model fails, they are still compared by their words."""
    due = [entry for entry in dict.fromkeys(entries) if entry.vector is None]
    vectors = await embed_in_time([entry.field.description for entry in due], embedder)
    for entry, vector in zip(due, vectors, strict=False):
        entry.vector = vector


async def embed_in_time(texts: list[str], embedder: Embedder) -> list[list[float]]:
    """The vectors of as many of the first texts as the model gives before it fails or is late."""
    vectors: list[list[float]] = []
    try:
        async with asyncio.timeout(EMBEDDING_SECONDS):
            for start in range(0, len(texts), _TEXTS_PER_EMBEDDING):
                vectors += await embedder.embed(texts[start : start + _TEXTS_PER_EMBEDDING])
    except (ModelError, TimeoutError) as fault:
        log.warning("Fields are compared without embeddings for now (%r).", fault)
    return vectors


class _Name:
    def __init__(self, name: str) -> None:
        self.letters = name.replace("_", "")
        self.pairs = set(map("".join, pairwise(self.letters)))
        self.words = words_in(name)


class _Features:
    def __init__(self, entry: FieldEntry) -> None:
        self.field = field = entry.field
        self.vector = entry.vector
        self.words = words_in(field.description)
        self.names = [_Name(name) for name in (field.name, *field.aliases)]

    @cached_property
    def rules(self) -> bytes:
        return fingerprint(self.field.schema)


def _compare(proposals: list[FieldEntry], known: list[FieldEntry]) -> list[list[NearDuplicate]]:
    others = [_Features(entry) for entry in known]
    return [_nearest(_Features(entry), others) for entry in proposals]


def _nearest(proposal: _Features, others: Iterable[_Features]) -> list[NearDuplicate]:
    alike = [
        (other.field, likeness)
        for other in others
        if other.field.name != proposal.field.name and (likeness := _similarity(proposal, other))
    ]
    return [
        NearDuplicate(field.name, field.description, field.status, tuple(likeness))
        for field, likeness in nlargest(NEAR_DUPLICATES, alike, lambda one: sum(one[1].values()))
    ]


def _similarity(one: _Features, other: _Features) -> dict[Likeness, float]:
    # Proposals are many, and their aliases are strangers' choice, so pairs of them skip those.
    most = None if other.field.status == "approved" else 1
    name, *aliases = (
        _name_similarity(*pair) for pair in product(one.names[:most], other.names[:most])
    )
    measures: dict[Likeness, float] = {
        "name": name,
        "alias": max(aliases, default=0.0),
        "meaning": _description_similarity(one, other),
    }
    found = {measure: value for measure, value in measures.items() if value}
    if _is_same_type(one, other, is_suspect=bool(found)):
        found["type"] = _SAME_TYPE
    return found


def _name_similarity(one: _Name, other: _Name) -> float:
    if (shared := overlap(one.words, other.words)) >= _NAME_WORDS:
        return shared
    # Pairs of letters rule out most names, at a fraction of the cost.
    if overlap(one.pairs, other.pairs) < _LETTER_PAIRS:
        return 0.0
    spelling = SequenceMatcher(None, one.letters, other.letters).ratio()
    return spelling if spelling >= _SPELLING else 0.0


def _description_similarity(one: _Features, other: _Features) -> float:
    shared = overlap(one.words, other.words)
    cosine: float = sum(map(mul, one.vector or (), other.vector or ()))
    return max(shared * (shared >= _DESCRIPTION_WORDS), cosine * (cosine >= _COSINE))


def _is_same_type(one: _Features, other: _Features, *, is_suspect: bool) -> bool:
    """A plain type only adds to another similarity. A distinctive schema is enough alone."""
    ours, theirs = one.field, other.field
    if ours.schema.get("type") != theirs.schema.get("type") or ours.unit != theirs.unit:
        return False
    if is_suspect:
        return True
    return (
        bool(ours.unit or _DISTINCTIVE_KEYWORDS.intersection(ours.schema))
        and one.rules == other.rules
    )
