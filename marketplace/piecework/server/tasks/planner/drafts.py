"""What the planner hands on: a task's steps and ceiling, ready to be quoted or held."""

from msgspec import Struct

from piecework.server.market.versions import Version
from piecework.server.tasks.planner.selection import Choice
from piecework.server.tasks.state import PlannedStep
from piecework_routing.experience import Trace
from piecework_schemas.manifests import Capability
from piecework_schemas.money import Money
from piecework_schemas.quotes import Quote
from piecework_schemas.requests import TaskRequest


class Proposal(Struct, kw_only=True):
    """All that is needed to open the task. A quote stores one."""

    #: With its input checked, and the values written into the workflow added.
    request: TaskRequest
    steps: list[PlannedStep]
    ceiling: Money
    wanted: tuple[str, ...] = ()
    derivation: Trace | None = None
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

    def first_choices(self) -> list[Capability]:
        return [
            self.versions[step.candidates[0]].offers[step.capability].capability
            for step in self.proposal.steps
        ]
