"""Drafts: the planner's output. A draft has a task's steps and ceiling, ready to quote or hold."""

from msgspec import Struct

from piecework.server.catalog.versions import Version
from piecework.server.engine.planner.selection import Choice
from piecework.server.tasks.state import PlannedStep, Source
from piecework_routing.derivation.experience import DerivationTrace
from piecework_schemas.errors import InvalidInput, quoted
from piecework_schemas.manifests import Capability
from piecework_schemas.money import Money
from piecework_schemas.option_names import option_like
from piecework_schemas.quotes import Quote
from piecework_schemas.requests import TaskRequest
from piecework_schemas.workflows import INPUT


class Proposal(Struct, kw_only=True):
    """All that is needed to open the task. A quote stores one."""

    #: With its input checked, and the values written into the workflow added.
    request: TaskRequest
    steps: list[PlannedStep]
    ceiling: Money
    wanted: tuple[str, ...] = ()
    derivation: DerivationTrace | None = None
    #: What the customer was shown, once it has been quoted.
    quote: Quote | None = None

    def version_ids(self) -> list[str]:
        return [id for step in self.steps for id in step.candidates]


class Draft(Struct):
    proposal: Proposal
    #: The full rankings, for fitting the candidates to a wallet and for a quote's estimates.
    choices: list[Choice]
    #: The candidates' versions, by id.
    versions: dict[str, Version]

    def refuse_options_in_input(self) -> None:
        """The dictionary may have a field such as `max_price`.

        If no step uses it, it was misplaced.
        """
        for name in self.proposal.request.input:
            if (option := option_like(name)) and not self._uses(name):
                raise InvalidInput(
                    f"input: no step takes {quoted(name)}, so nothing was run. If you mean the "
                    f'option "{option}", give it beside the input. Otherwise leave it out.'
                )

    def _uses(self, name: str) -> bool:
        given = Source(INPUT, name)
        for step in self.proposal.steps:
            if step.for_each == given or (step.when and step.when.field == str(given)):
                return True
            fields = {field for field, source in step.sources.items() if source == given}
            offers = (self.versions[id].offers[step.capability] for id in step.candidates)
            if any(fields.intersection(offer.capability.all_inputs) for offer in offers):
                return True
        return False

    def first_choices(self) -> list[Capability]:
        return [
            self.versions[step.candidates[0]].offers[step.capability].capability
            for step in self.proposal.steps
        ]
