"""A workflow as a customer writes it: steps, and where each step's input comes from."""

from typing import Annotated, Any

from msgspec import UNSET, Meta, Struct, UnsetType

from piecework_schemas import limits
from piecework_schemas.checks import Check
from piecework_schemas.names import CapabilityId, FieldName, ListingName, Reference, Slug, Version

#: What a reference starts with to mean the task's input, and the whole of one to the current
#: item of `for_each`. No step may take either as its id.
INPUT = "input"
ITEM = "item"

#: How many accounts must give the same answer.
Agree = Annotated[int, Meta(ge=1, le=2)]
_FIELDS = Meta(max_length=limits.FIELDS_PER_CAPABILITY)


class Condition(Check, frozen=True, kw_only=True):
    """Holds where `field` has a value that equals `equals` and passes the other rules given.

    `field` is `input.FIELD` or `STEP.FIELD`. With no rule, it need only have a value.
    """

    field: Reference
    equals: Any | UnsetType = UNSET

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.equals, list | dict) or len(str(self.equals)) > limits.MESSAGE_CHARS:
            raise ValueError("equals takes a number, a short text, true, false or null")


class WorkflowStep(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """One capability to call. An input that is not bound or given is found by its name."""

    capability: CapabilityId
    id: Annotated[
        Slug | None,
        Meta(
            description="What other steps call it. By default, `page.extract` is `page-extract`, "
            "and then `page-extract-2`."
        ),
    ] = None
    input: Annotated[
        dict[FieldName, Any], _FIELDS, Meta(description="Values written into the workflow.")
    ] = {}
    bind: Annotated[
        dict[FieldName, Reference],
        _FIELDS,
        Meta(
            description="Values taken from `input.FIELD`, `STEP.FIELD`, `item` or `item.KEY`. The "
            "outputs of a step with `for_each`, and an optional input that only one seller "
            "takes, are not found by name, so bind them here."
        ),
    ] = {}
    depends_on: Annotated[
        tuple[Slug, ...],
        Meta(max_length=limits.WORKFLOW_STEPS),
        Meta(description="Steps that must end first, besides those whose outputs it takes."),
    ] = ()
    for_each: Annotated[
        Reference | None,
        Meta(
            description="Runs the step once for each item of this list. Its outputs are then lists."
        ),
    ] = None
    max_items: Annotated[
        Annotated[int, Meta(ge=1, le=limits.FAN_OUT_ITEMS)] | None,
        Meta(
            description="The most items that `for_each` may have. A longer list is an error, and "
            "is not cut short. If a step gives the list, the ceiling covers this many."
        ),
    ] = None
    when: Annotated[
        Condition | None, Meta(description="The step is skipped unless this holds.")
    ] = None
    agent: Annotated[
        ListingName | None,
        Meta(description="Pins the step to this listing, and to `version` if that is given."),
    ] = None
    version: Version | None = None
    checks: Annotated[
        dict[FieldName, Check],
        _FIELDS,
        Meta(
            description="Rules for this step's output. A task's own check goes to the last step "
            "that gives its field."
        ),
    ] = {}
    agree: Annotated[
        Agree | None, Meta(description="Replaces the task's `agree` for this step.")
    ] = None


Steps = Annotated[tuple[WorkflowStep, ...], Meta(min_length=1, max_length=limits.WORKFLOW_STEPS)]


class Workflow(Struct, frozen=True, forbid_unknown_fields=True):
    """Steps, in any order."""

    steps: Steps
