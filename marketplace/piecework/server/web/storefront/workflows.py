"""The pages of the ready-made workflows, and running one on its sample."""

from urllib.parse import urlencode

from msgspec import Struct

from piecework.server.engine.orders import Submission
from piecework.server.web.request import WebRequest
from piecework.server.web.responses import View, redirect, render_page
from piecework.server.web.routing import action, page
from piecework.server.web.storefront.ready_workflows import ReadyStep, ReadyWorkflow, ReadyWorkflows
from piecework.server.web.storefront.snippets import workflow_snippets
from piecework.server.web.values import values_of
from piecework_schemas import wire
from piecework_schemas.money import Money
from piecework_schemas.requests import TaskRequest

_WORKFLOW = "/workflows/{first:str}/{last:str}"
_SHOWN = 24


class WorkflowCard(Struct, frozen=True):
    steps: list[ReadyStep]
    takes: list[str]
    gives: tuple[str, ...]

    @property
    def ids(self) -> list[str]:
        return [step.id for step in self.steps]

    @property
    def path(self) -> str:
        return f"/workflows/{self.steps[0].id}/{self.steps[-1].id}"

    @property
    def least(self) -> int:
        return sum(step.least for step in self.steps)

    @property
    def most(self) -> Money:
        return Money(sum(step.most for step in self.steps))


def workflow_cards(request: WebRequest, count: int) -> list[WorkflowCard]:
    ready = ReadyWorkflows(request.market)
    return [_card(request, ready, each) for each in ready.all()[:count]]


def _card(request: WebRequest, ready: ReadyWorkflows, workflow: ReadyWorkflow) -> WorkflowCard:
    gives = request.market.catalog.contracts[workflow.ids[-1]].outputs
    return WorkflowCard(ready.steps_of(workflow), list(workflow.input), gives)


@page("/workflows", "anyone")
async def workflows_page(request: WebRequest) -> View:
    await request.market.listings.catch_up()
    cards = workflow_cards(request, _SHOWN)
    return await render_page(request, "storefront/workflows.html", workflows=cards)


@page(_WORKFLOW, "anyone")
async def workflow_page(request: WebRequest, first: str, last: str) -> View:
    await request.market.listings.catch_up()
    ready = ReadyWorkflows(request.market)
    workflow = ready.between(first, last)
    card = _card(request, ready, workflow)
    order = _order(ready, workflow, str(card.most))
    own_input = {"want": ", ".join(card.gives), "have": " ".join(card.takes), "prefer": "cost"}
    return await render_page(
        request,
        "storefront/workflow.html",
        workflow=card,
        sample=await values_of(request, workflow.input, public_files={}),
        own_input=urlencode(own_input),
        snippets=workflow_snippets(order, request.origin),
    )


@action(_WORKFLOW)
async def run_workflow(request: WebRequest, first: str, last: str) -> View:
    """The price limit is the one that the page showed, whatever has changed since."""
    ready = ReadyWorkflows(request.market)
    order = _order(ready, ready.between(first, last), request.posted["max_price"])
    asked = wire.decode(wire.encode(order), TaskRequest)
    submission = Submission(request.caller, asked, request.form_idempotency_key)
    return redirect(request, f"/tasks/{(await request.market.intake.submit(submission)).id}")


def _order(ready: ReadyWorkflows, workflow: ReadyWorkflow, max_price: str) -> dict[str, object]:
    steps = wire.to_plain(ready.as_ordered(workflow))
    return {"workflow": steps, "input": workflow.input, "prefer": "cost", "max_price": max_price}


ROUTES = (workflows_page, workflow_page, run_workflow)
