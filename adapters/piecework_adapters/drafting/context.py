"""The dictionary and the contracts that a draft must fit, as one account sees them."""

from collections.abc import Callable, Iterable, Mapping

from piecework_schemas.catalog import ContractTerms
from piecework_schemas.fields import Field
from piecework_schemas.manifests import Capability


class DraftContext:
    def __init__(
        self,
        fields: Iterable[Field],
        *,
        synonyms: Mapping[str, Iterable[str]] = {},
        nearest: Mapping[str, Mapping[str, float]] = {},
        account: str | None = None,
        is_own_id: Callable[[str], bool] = lambda _: True,
        contracts: Mapping[str, ContractTerms] = {},
        on_sale: Mapping[str, bool] = {},
        breach: Callable[[Capability], str | None] = lambda _: None,
    ) -> None:
        #: By field, what agents often call it.
        self.synonyms = synonyms
        #: By the `meaning_text` of an agent's field, the cosine of each field that is close to it.
        self.nearest = nearest
        self.account = account
        #: Whether a capability with this id may have own fields.
        self.is_own_id = is_own_id
        self.contracts = contracts
        #: For each id that some public listing offers, whether rivals may offer it too.
        self.on_sale = on_sale
        #: Why a capability may not be offered under its id.
        self.breach = breach
        by_name = {field.name: field for field in fields}
        #: By name, alias and former name.
        self.approved = {
            name: _successor(field, by_name)
            for field in by_name.values()
            if field.status in ("approved", "deprecated")
            for name in (field.name, *field.aliases)
        }


def _successor(field: Field, by_name: Mapping[str, Field]) -> Field:
    """Follows replacements. The dictionary refuses a cycle of them, so the loop ends."""
    while field.replaced_by and field.replaced_by in by_name:
        field = by_name[field.replaced_by]
    return field
