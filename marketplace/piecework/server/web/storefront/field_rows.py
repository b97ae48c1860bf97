"""Fields as a table of inputs or outputs shows them."""

from msgspec import Struct

from piecework.server.market.dictionary import Dictionary
from piecework.server.web.storefront.shapes import Word, kind_of
from piecework.server.web.storefront.unrolling import unrolled
from piecework_schemas.capabilities import ContractTerms
from piecework_schemas.fields import Field
from piecework_schemas.manifests import Capability


class FieldRow(Struct, frozen=True):
    field: Field
    kind: list[Word]
    is_optional: bool


def row_of(field: Field, *, is_optional: bool = False) -> FieldRow:
    return FieldRow(field, kind_of(unrolled(field.schema)), is_optional)


def sides_of(
    terms: Capability | ContractTerms, dictionary: Dictionary
) -> dict[str, list[FieldRow]]:
    sides = {
        "Takes": (terms.inputs, terms.optional_inputs),
        "Gives": (terms.outputs, terms.optional_outputs),
    }
    return {
        title: [
            row_of(dictionary[name].field, is_optional=name in optional)
            for name in required + optional
        ]
        for title, (required, optional) in sides.items()
    }
