"""Planning for the option `agree`: each such step needs candidates of two accounts."""

from piecework.rules.file_fields import places_in
from piecework.server.dictionary.dictionary import Dictionary
from piecework.server.engine.planner.selection import Choice
from piecework_routing.ranking.results import Ranked
from piecework_schemas.errors import NoAgentAvailable, NoPlan
from piecework_schemas.manifests import Capability
from piecework_schemas.requests import TaskRequest


def keep_independent(choice: Choice, request: TaskRequest, dictionary: Dictionary) -> None:
    """Keep each account's best offer. Raises unless two accounts are left."""
    best: dict[str, Ranked] = {}
    reason = (
        "it needs agents of two accounts, and only one can take it now within "
        "the task's options. A pinned step has only one"
    )
    for entry in choice.ranked:
        if obstacle := _obstacle(entry.offer.capability, request, dictionary):
            reason = obstacle
        else:
            best.setdefault(entry.offer.seller_id, entry)
    if len(best) == 1 and choice.sellers_away() - best.keys():
        raise NoAgentAvailable(
            f'agree: "{choice.plan.capability}" needs agents of two accounts, and the second is '
            "not available now. Nothing was charged. Try again shortly."
        )
    if len(best) < 2:
        raise NoPlan(
            f'agree: "{choice.plan.capability}" cannot be answered twice, as {reason}. Nothing was '
            "charged. Leave agree out, or in a workflow set it only on the other steps."
        )
    choice.ranked, choice.plan.must_agree = list(best.values()), True


def _obstacle(capability: Capability, request: TaskRequest, dictionary: Dictionary) -> str | None:
    if capability.effects:
        return "it has effects, which would happen twice"
    if capability.memory or request.conversation:
        return "its answer depends on a conversation or on memory"
    fields = dictionary.for_capability(capability)
    if any(places_in(fields[name].field.schema) for name in capability.all_outputs):
        return "it gives files, which cannot be compared"
    return None
