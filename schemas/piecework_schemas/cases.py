"""Cases: inputs whose right answers are known, and comparisons of rivals on them."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import force_setattr

from piecework_schemas import limits
from piecework_schemas.checks import Check
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.manifests import Example
from piecework_schemas.money import Money, require_payable, stated
from piecework_schemas.names import CapabilityId, FieldName, Label
from piecework_schemas.requests import Reply
from piecework_schemas.tasks import Outcome

_Sellers = Annotated[tuple[str, ...], Meta(max_length=limits.LISTINGS_PER_FILTER)]


class CaseRequest(Example, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """An input, and what a right answer to it is: `output`, `checks` or both."""

    name: Label | None = None


class CaseBatch(Struct, frozen=True, forbid_unknown_fields=True):
    """Cases to add together. If one is refused, none is added."""

    cases: Annotated[list[CaseRequest], Meta(min_length=1, max_length=limits.CASES_PER_CAPABILITY)]


class Case(Struct, frozen=True, kw_only=True):
    """A stored case, and the listings whose latest answer to it was right or wrong."""

    id: str
    capability: str
    name: str | None
    input: dict[str, Any]
    output: dict[str, Any]
    checks: dict[str, Check]
    created_at: datetime
    right: list[str]
    wrong: list[str]


class FileCase(Struct, frozen=True, forbid_unknown_fields=True):
    """One call in a file of cases, and what to expect of it."""

    name: Label
    capability: CapabilityId
    input: dict[FieldName, Any]
    #: Cases that share a conversation are its turns, in the file's order. All others are
    #: independent.
    conversation: Label | None = None
    replies: tuple[Reply, ...] = ()
    outcome: Outcome = "verified"
    output: dict[FieldName, Any] = {}
    checks: dict[FieldName, Check] = {}
    #: The skills that it should call. A call of any other skill counts as wrong.
    skills: tuple[str, ...] | None = None


CaseFile = Annotated[list[FileCase], Meta(min_length=1, max_length=limits.CASES_PER_FILE)]


def storable_cases(listed: list[FileCase], capability: str) -> list[CaseRequest]:
    """Those that are one call of this capability, and say what its result should be."""
    storable = [
        CaseRequest(each.input, each.output, each.checks, each.name)
        for each in listed
        if each.capability == capability and each.outcome == "verified"
        if (each.output or each.checks) and not (each.conversation or each.replies)
    ]
    if not storable:
        raise InvalidRequest(
            f'No case in the file is a single call of "{capability}" with an output or checks.'
        )
    return storable


class ComparedSellers(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Whom to compare. By default, every rival that could be given one of your tasks."""

    allow: _Sellers = ()
    deny: _Sellers = ()


class ComparisonRequest(
    ComparedSellers, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True
):
    """Runs each of your cases on each rival. Every run is a task that you pay for."""

    max_price: Annotated[Money, Meta(description="The most that all the runs may cost.")]

    def __post_init__(self) -> None:
        force_setattr(self, "max_price", stated("max_price", self.max_price))
        require_payable("max_price", self.max_price)


class ComparisonEstimate(Struct, frozen=True, kw_only=True):
    """What a comparison would run, and cost."""

    cases: int
    agents: list[str]
    runs: int
    expected: Money
    ceiling: Annotated[Money, Meta(description="The cost if every run billed all that it may.")]

    @property
    def suggested_cap(self) -> Money:
        """Room for bills that are twice the usual ones."""
        return Money(min(self.ceiling, 2 * self.expected))


class ComparedAgent(Struct, kw_only=True):
    """How one listing did."""

    agent: str
    right: int = 0
    wrong: int = 0
    failed: Annotated[int, Meta(description="Runs that gave no result. They are free.")] = 0
    charged: Money
    mean_charge: Annotated[Money | None, Meta(description="Of a result.")] = None
    mean_seconds: float | None = None


class CaseComparison(Struct, kw_only=True):
    """Rivals' results on an account's own cases, the best first."""

    id: str
    capability: str
    status: Literal["running", "finished", "stopped"]
    detail: Annotated[str | None, Meta(description="Why it stopped before its last case.")] = None
    max_price: Money
    charged: Money
    cases: int
    cases_run: int = 0
    agents: list[ComparedAgent]
    created_at: datetime
