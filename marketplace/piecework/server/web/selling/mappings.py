"""An import's operations as the review's form shows them, and the choices that the form makes."""

from collections import Counter, defaultdict
from hashlib import sha256
from typing import Any, NamedTuple

from piecework.server.imports.reviews import Draft, Review
from piecework.server.web.forms import Form
from piecework_adapters.drafting.selection import DESTRUCTIVE
from piecework_schemas import wire
from piecework_schemas.errors import InvalidRequest, quoted
from piecework_schemas.imports import Match
from piecework_schemas.manifests import Capability
from piecework_schemas.names import CapabilityId, FieldName


class Mapped(NamedTuple):
    match: Match
    #: What an import's `choices.fields` calls it.
    key: str

    @property
    def control(self) -> str:
        return _control("field", self.key)


class Operation(NamedTuple):
    name: str
    #: None where it is left out.
    capability: Capability | None
    fields: list[Mapped]
    #: Whether it is left out because it overwrites or deletes.
    is_withheld: bool = False

    @property
    def control(self) -> str:
        return _control("operation", self.name)

    @property
    def doubts(self) -> int:
        return sum(bool(each.match.suggestions) for each in self.fields)

    @property
    def place(self) -> str:
        """Sorts those that are imported first."""
        return f"{int(not self.capability)}{self.name}"


def operations_of(draft: Draft) -> list[Operation]:
    matches: defaultdict[str, list[Match]] = defaultdict(list)
    for match in draft.matches:
        matches[match.operation].append(match)
    offered = {each.id: each for each in draft.manifest.capabilities} if draft.manifest else {}
    imported = [
        Operation(name, offered[id], _keyed(matches[name])) for name, id in draft.ids.items()
    ]
    return imported + [
        Operation(each.name, None, [], each.reason == DESTRUCTIVE) for each in draft.left_out
    ]


def choices_in(form: Form, review: Review) -> dict[str, Any]:
    """The form has one page of operations. What was chosen for the others stays."""
    before = review.asked.choices
    fields, offer_as = dict(before.fields), dict(before.offer_as)
    ticks = dict.fromkeys(before.include, True) | dict.fromkeys(before.exclude, False)
    shown, ticked = set(form.all("shown")), set(form.all("import"))
    read_only, marked = set(before.read_only), set(form.all("read_only"))
    for operation in (each for each in operations_of(review.draft) if each.control in shown):
        is_wanted = operation.control in ticked
        if is_wanted != bool(operation.capability):
            ticks[operation.name] = is_wanted
        read_only.discard(operation.name)
        if is_wanted and operation.control in marked:
            read_only.add(operation.name)
        _put(offer_as, operation.name, form[operation.control] if is_wanted else "", CapabilityId)
        for each in operation.fields:
            chosen = form[each.control] or form[f"{each.control}-is"]
            _put(fields, each.key, chosen if is_wanted else "", FieldName)
    return {
        "fields": fields,
        "offer_as": offer_as,
        "read_only": sorted(read_only),
        "include": [name for name, is_wanted in ticks.items() if is_wanted],
        "exclude": [name for name, is_wanted in ticks.items() if not is_wanted],
    }


def _put(choices: dict[str, str], key: str, chosen: str, kind: Any) -> None:
    choices.pop(key, None)
    if chosen:
        try:
            choices[key] = wire.convert(chosen, kind)
        except InvalidRequest as fault:
            raise InvalidRequest(f"{quoted(chosen)}: {fault.detail}") from None


def _keyed(matches: list[Match]) -> list[Mapped]:
    """By name, unless two of an operation's inputs or outputs share one."""
    uses = Counter((match.role, match.name) for match in matches)
    names = (f"{it.role}:{it.name}" if uses[it.role, it.name] == 1 else it.path for it in matches)
    return [Mapped(it, f"{it.operation}:{name}") for it, name in zip(matches, names, strict=True)]


def _control(kind: str, name: str) -> str:
    """A foreign name may hold what a browser would not send back as it was."""
    return f"{kind}-{sha256(name.encode(errors='replace')).hexdigest()[:16]}"
