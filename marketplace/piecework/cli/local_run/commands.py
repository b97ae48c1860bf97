"""The `test` and `eval` commands."""

import sys
from collections.abc import Callable, Coroutine, Sequence
from contextlib import closing, redirect_stdout
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from piecework.cli.exit_codes import ExitCode
from piecework.cli.live_output import LiveOutput
from piecework.cli.options import FILE, complete_input, json_option
from piecework.cli.output import print_json, print_warning, printable
from piecework.cli.selling.commands import decisions_option
from piecework_schemas.errors import InvalidRequest, choose_one_of

if TYPE_CHECKING:
    from piecework.cli.local_run.reports import Bill
    from piecework.cli.local_run.runner import LocalRunner
    from piecework.sdk.agent.agent import Agent
    from piecework_schemas.cases import FileCase
    from piecework_schemas.messages import Update

T = TypeVar("T")

_fields_option = click.option(
    "--fields",
    type=FILE,
    metavar="FILE",
    help="More fields, in the form of `piecework fields export`.",
)
_with_option = click.option(
    "--with",
    "others",
    type=FILE,
    metavar="FILE.py",
    multiple=True,
    help="An agent that this one may hire, or its checker.",
)


@click.command()
@click.argument("file", type=FILE, metavar="FILE.py")
@click.argument("capability", required=False)
@click.argument(
    "inputs", nargs=-1, shell_complete=complete_input, metavar="[NAME=VALUE | NAME=@FILE]..."
)
@click.option("--reply", "replies", multiple=True, help="The reply to the agent's next question.")
@click.option("--conversation", metavar="NAME", help="Make it the first turn of a conversation.")
@click.option("--with-effects", is_flag=True, help="Also run the examples that have effects.")
@_with_option
@_fields_option
@decisions_option
@json_option
def test(
    file: str,
    capability: str | None,
    inputs: tuple[str, ...],
    replies: tuple[str, ...],
    conversation: str | None,
    with_effects: bool,
    others: tuple[str, ...],
    fields: str | None,
    decisions: str | None,
    as_json: bool,
) -> None:
    """Run an agent here, and print the bill that it would earn.

    The result goes through the marketplace's own verifier and rating. CAPABILITY may be left out
    if the agent has only one. With only a file, this runs the examples in the agent's manifest.
    No money moves, but the agent really runs.

    It makes one attempt, with no retry, rival or judge, and exits with 3 unless that is verified.

    \b
    Examples:
      piecework test agent.py text.count_words text="one two three"
      piecework test agent.py
    """
    from piecework.cli.local_run.reports import print_bill

    agent, new_runner = _load_agents(file, others, fields)
    if capability and "=" in capability:
        capability, inputs = _only_capability(agent), (capability, *inputs)
    if capability:
        cases = [_typed_case(capability, inputs, replies, new_runner())]
    else:
        cases = _examples(agent, file, with_effects)
    bills = _run(_bills(cases, conversation, new_runner), decisions)
    if as_json:
        print_json(bills)
    else:
        for bill in bills:
            print_bill(bill)
    if any(bill.faults for bill in bills):
        raise click.exceptions.Exit(ExitCode.NOT_COMPLETED)


@click.command()
@click.argument("file", type=FILE, metavar="FILE.py")
@click.argument("cases", type=FILE)
@click.option(
    "--against", type=FILE, metavar="FILE", help="What an earlier run printed with --json."
)
@_with_option
@_fields_option
@decisions_option
@json_option
def eval(
    file: str,
    cases: str,
    against: str | None,
    others: tuple[str, ...],
    fields: str | None,
    decisions: str | None,
    as_json: bool,
) -> None:
    """Score an agent on a file of cases, with no marketplace.

    It reports completion, steps, rework, wrong-skill calls and tokens. It fails if a case is not
    completed or, with --against, only if one that was completed no longer is.

    Rework counts decisions that failed, and calls that repeat one that had succeeded. A wrong-skill
    call is one that the case's `skills` does not list. In a file field, "@PATH" names a file in
    the cases' folder.

    \b
    Examples:
      piecework eval agent.py cases.yaml --json > before.json
      piecework eval agent.py cases.yaml --against before.json
    """
    from piecework.cli.files import document_file, read_document_file
    from piecework.cli.local_run.evaluation import Evaluation, evaluate, evaluation_of
    from piecework.cli.local_run.reports import print_evaluation
    from piecework_schemas.cases import CaseFile

    earlier = read_document_file(against, Evaluation) if against else None
    _, new_runner = _load_agents(file, others, fields)
    runner = new_runner()
    schemas = runner.dictionary.schema_of
    with document_file(cases, CaseFile, schemas=schemas, own=runner.schemas) as listed:
        if earlier and not {each.name for each in earlier.cases} & {each.name for each in listed}:
            raise InvalidRequest(f"{against} has none of these cases. Runs are compared by name.")
        scores = _run(evaluate(listed, new_runner, Path(cases).parent), decisions)
    found = evaluation_of(scores, earlier)
    (print_json if as_json else print_evaluation)(found)
    if found.against.regressed if found.against else found.totals.completed < found.totals.cases:
        raise click.exceptions.Exit(ExitCode.NOT_COMPLETED)


def _load_agents(
    file: str, others: Sequence[str], fields: str | None
) -> tuple["Agent", Callable[..., "LocalRunner"]]:
    """Load the agents. Returns the first, and a factory of runners with fresh state."""
    from piecework.cli.files import read_document_file
    from piecework.cli.local_run.runner import LocalRunner
    from piecework.cli.local_run.stores import LocalDictionary
    from piecework.cli.selling.agent_files import load_to_run
    from piecework_schemas.fields import DictionaryFile

    if not all(name.endswith(".py") for name in (file, *others)):
        raise click.UsageError("This runs Python files. A published manifest can have a trial.")
    dictionary = LocalDictionary(read_document_file(fields, DictionaryFile) if fields else None)
    agents = [load_to_run(name) for name in (file, *others)]
    _warn_of_absent_checkers(agents)
    return agents[0], partial(LocalRunner, *agents, dictionary=dictionary)


def _warn_of_absent_checkers(agents: Sequence["Agent"]) -> None:
    offered = {each.id for agent in agents for each in agent.manifest().capabilities}
    for each in agents[0].manifest().capabilities:
        if each.checker and each.checker.capability not in offered:
            print_warning(
                f"{each.id}: its checker is not run, as no agent here offers "
                f'"{each.checker.capability}". To add one, use --with FILE.py.'
            )


def _only_capability(agent: "Agent") -> str:
    ids = [each.id for each in agent.manifest().capabilities]
    if len(ids) > 1:
        raise click.UsageError(f"Name a capability before the input.{choose_one_of(ids)}")
    return ids[0]


def _typed_case(
    capability: str, inputs: Sequence[str], replies: Sequence[str], runner: "LocalRunner"
) -> "FileCase":
    from piecework.cli.local_run.evaluation import typed_input
    from piecework_schemas import wire
    from piecework_schemas.cases import FileCase
    from piecework_schemas.requests import Reply

    given = tuple(wire.convert({"message": text}, Reply) for text in replies)
    return FileCase(
        capability, capability, typed_input(inputs, runner.fields(capability)), replies=given
    )


def _examples(agent: "Agent", file: str, with_effects: bool) -> list["FileCase"]:
    from piecework.cli.local_run.evaluation import example_cases

    manifest = agent.manifest()
    if cases := example_cases(manifest, with_effects=with_effects):
        return cases
    if example_cases(manifest, with_effects=True):
        raise InvalidRequest("All of its examples have effects. To run them, add --with-effects.")
    first = manifest.capabilities[0]
    call = " ".join([file, first.id, *(f"{name}=..." for name in first.inputs)])
    raise InvalidRequest(f"{agent.name} has no examples. Give an input: piecework test {call}")


async def _bills(
    cases: Sequence["FileCase"], conversation: str | None, new_runner: Callable[..., "LocalRunner"]
) -> list["Bill"]:
    live, bills = LiveOutput(), []
    for case in cases:
        runner = new_runner(show=partial(_show, live, case.capability))
        bills.append(await _bill(case, conversation, runner))
        live.end_text()
    return bills


def _show(live: LiveOutput, capability: str, update: "Update") -> None:
    from piecework_schemas.messages import Delta

    if isinstance(update, Delta):
        live.piece(capability, update.text)
    else:
        live.line(printable(update.message))


async def _bill(case: "FileCase", conversation: str | None, runner: "LocalRunner") -> "Bill":
    from piecework.cli.local_run.evaluation import expected_example, mismatches
    from piecework.cli.local_run.reports import bill_of

    example = expected_example(case, runner, Path())
    result = await runner.call(
        case.capability, example.input, conversation=conversation, replies=case.replies
    )
    return bill_of(case.name, result, list(mismatches(result, case.outcome, example)))


def _run(work: Coroutine[Any, Any, T], decisions: str | None) -> T:
    import asyncio

    from piecework.cli.selling.decision_log import log_decisions_to

    # Standard output may be a program's JSON, so what the agent prints goes elsewhere.
    with closing(work), log_decisions_to(decisions), redirect_stdout(sys.stderr):
        return asyncio.run(work)
