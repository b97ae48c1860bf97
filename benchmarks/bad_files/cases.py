"""One case, which its number and the samples decide."""

from random import Random
from typing import NamedTuple

from benchmarks.bad_files.damage import SAVINGS, Damage
from benchmarks.bad_files.mappings import try_mapping, try_templates
from benchmarks.bad_files.promises import DOCUMENT_TYPES, try_document, try_import
from benchmarks.bad_files.samples import Sample

KINDS = (*DOCUMENT_TYPES, "mapping", "a2a", "mcp", "openapi", "openai", "apify")


class Case(NamedTuple):
    kind: str
    #: Empty for a mapping, which is no file.
    content: bytes
    damage: Damage

    def is_accepted(self) -> bool:
        """Any exception is a fault of the product's."""
        if self.kind == "mapping":
            return try_mapping(self.damage)
        if self.kind in DOCUMENT_TYPES:
            return try_document(self.kind, self.content, self.damage.random.choice(SAVINGS))
        if drafted := try_import(self.kind, self.content):
            try_templates(drafted, self.damage)
        return drafted is not None


def case(number: int, samples: list[Sample]) -> Case:
    kind, damage = KINDS[number % len(KINDS)], Damage(Random(number), samples)
    sound = [each for each in samples if each.kind == kind]
    return Case(kind, damage.file(damage.random.choice(sound)) if sound else b"", damage)
