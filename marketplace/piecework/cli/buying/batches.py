"""Commands for batches: `batch` runs a file of rows, and `batches` manages what it made."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from piecework.cli.api import connect, take
from piecework.cli.buying.orders import read_workflow, task_options
from piecework.cli.exit_codes import ExitCode
from piecework.cli.options import (
    FILE,
    combine_options,
    complete_input,
    json_option,
    limit_option,
    yes_option,
)
from piecework.cli.output import (
    counted,
    one_line,
    print_details,
    print_done,
    print_json,
    print_list,
    shortened,
)
from piecework.cli.terminal import can_ask, confirm, show_progress
from piecework_schemas.errors import InvalidRequest, quoted

if TYPE_CHECKING:
    from piecework_schemas.batches import Batch, BatchRequest, RowStatus

_FORMATS = ("jsonl", "csv", "xlsx")
_STATUSES = ("pending", "completed", "partial", "failed", "invalid")
_FAILURES_SHOWN = 5
_ANEW = "To pay for them all anew, give a new --idempotency-key."


_output_option = click.option(
    "--output",
    "-o",
    type=FILE,
    help="Where to write the results: .jsonl, .csv, .xlsx, or -.",
)
_running_options = combine_options(
    click.option(
        "--max-price",
        metavar="TOTAL",
        help="The most that all rows may cost, earlier runs included.",
    ),
    _output_option,
    click.option("--concurrency", type=int, metavar="N", help="The most rows to run at once."),
    click.option("--wait/--no-wait", default=True, help="Whether to stay until it ends."),
    json_option,
)


@click.command()
@click.argument(
    "words", nargs=-1, shell_complete=complete_input, metavar="[CAPABILITY] FILE [NAME=VALUE]..."
)
@click.option("--want", multiple=True, metavar="FIELD", help="A field to get for each row.")
@click.option("--workflow", type=FILE, help="A file with the steps to run for each row.")
@_running_options
@click.option("--estimate", is_flag=True, help="Check and estimate the rows, and run nothing.")
@click.option(
    "--column",
    "columns",
    multiple=True,
    metavar="COLUMN=FIELD",
    help="The field that a column gives. With no field, agents do not get the column.",
)
@click.option("--sheet", metavar="NAME", help="The workbook's sheet to read.")
@click.option("--encoding", metavar="NAME", help="Of a file that is not Unicode: windows-1252, …")
@click.option("--decimal", type=click.Choice([".", ","]), help="The numbers' decimal mark.")
@click.option("--skip-bad-rows", is_flag=True, help="Run the good rows, though others are bad.")
@click.option("--max-row-price", metavar="AMOUNT", help="The most that one row may cost.")
@task_options
@click.option(
    "--idempotency-key", metavar="KEY", help="Names the batch. A new key pays for the rows anew."
)
def batch(
    words: tuple[str, ...],
    output: str | None,
    estimate: bool,
    wait: bool,
    idempotency_key: str | None,
    as_json: bool,
    **terms: Any,
) -> None:
    """Run a task for each row of a CSV, JSON Lines or xlsx file.

    Columns that are named after fields are the input, and the others are carried along. NAME=VALUE
    is as for `call`, and counts for every row that has no value of its own. The batch runs on the
    server. The same command again resumes it and retries its failed rows, and pays for none twice,
    even after you have edited the file.

    \b
    Examples:
      piecework batch text.count_words rows.csv --max-price 5 --output counts.jsonl
      piecework batch --want word_count rows.csv --estimate
      piecework batch text.count_words rows.csv --column Review=text --max-price 5 -o counts.xlsx
    """
    if terms["max_price"] is None and not (estimate or can_ask()):
        raise click.UsageError("Give --max-price for all the rows, or ask for an --estimate.")
    file, asked = _request(words, terms)
    _require_writable(output, as_json, source=file)
    found = _create(asked, file, idempotency_key)
    if estimate:
        return _print(found, as_json)
    click.echo(_opening(found), err=True)
    if (cap := asked.max_price) is None:
        cap = found.estimate.ceiling
        confirm(f"Run it, for {cap} at most?", False)
    elif cap < found.estimate.expected:
        click.echo(f"The cap is {cap}, so it may pause before the last row.", err=True)
    # A failed step may have had its effects, so repeating one takes `batches resume`.
    started = connect().resume_batch(
        found.id,
        max_price=cap,
        retry_failed=not found.has_effects,
        concurrency=asked.concurrency,
        wait=False,
    )
    return _finish(started, output, wait, as_json)


def _request(words: Sequence[str], terms: dict[str, Any]) -> tuple[str, "BatchRequest"]:
    from msgspec.structs import replace

    from piecework.cli.buying.inputs import read_input, targets_of
    from piecework.sdk.client.batches import request_from
    from piecework_schemas.batches import column_fields

    given = {name: value for name, value in terms.items() if value not in ((), None)}
    given["columns"], rest = column_fields(terms["columns"]), list(words)
    if rest and not given.keys() & {"want", "workflow"}:
        given["capability"] = rest.pop(0)
    if not rest:
        raise click.UsageError("Name a capability and a file, or a file with --want or --workflow.")
    if name := given.get("workflow"):
        with read_workflow(name) as steps:
            given["workflow"] = steps
    asked = request_from(given)
    return rest[0], replace(asked, input=read_input(rest[1:], connect(), targets_of(asked)))


def _create(asked: "BatchRequest", file: str, key: str | None) -> "Batch":
    """By default the key is a digest of the rows and the options, so a repeat finds the batch.

    The source is a digest of the file's path, so an edited file keeps the results that it had.
    """
    from hashlib import sha256

    from msgspec import json
    from msgspec.structs import replace

    from piecework.cli.transfers import read_upload
    from piecework.sdk.client import batches, requests

    content, name = read_upload(file)
    options = replace(asked, max_price=None, concurrency=None)
    digest = sha256(json.encode(options, order="sorted", enc_hook=str))
    digest.update(content)
    if not key and file != "-":
        asked = replace(asked, source=sha256(bytes(Path(file).expanduser().resolve())).hexdigest())
    key = requests.idempotency_key_or_new(key or digest.hexdigest())
    with show_progress(f"Reading {name}"):
        return connect()._session.complete(batches.estimate(asked, content, name, key))


def _opening(found: "Batch") -> str:
    if found.status == "estimated":
        given = [f"{it.name} → {it.field}" for it in found.columns if it.field]
        carried = [it.name for it in found.columns if not it.field]
        bad = f", of which {found.failed:,} will not be run" if found.failed else ""
        kept = (
            f"\n{found.completed:,} of them are unchanged since an earlier run of this file, and "
            f"keep the results that cost {found.spent}. {_ANEW}"
        )
        return (
            f"{found.id}: {counted(found.rows, 'row')}{bad}. Input: {one_line(given)}."
            + (f" Carried along: {one_line(carried)}." if carried else "")
            + f"\nExpected cost {found.estimate.expected}, and {found.estimate.ceiling} at most."
            + (kept if found.completed else "")
        )
    return (
        f"Resuming {found.id} of {found.created_at:%F}, with {found.completed:,} of "
        f"{counted(found.rows, 'row')} done for {found.spent}. {_ANEW}"
    )


def _finish(started: "Batch", output: str | None, wait: bool, as_json: bool) -> None:
    if not wait:
        return _print(started, as_json)
    ended = _follow(started)
    if output:
        _write(ended.id, output)
    if as_json:
        print_json(ended)
    else:
        click.echo("\n".join(_summary(ended, output)), err=output == "-")
    if ended.completed < ended.rows:
        raise click.exceptions.Exit(ExitCode.NOT_COMPLETED)
    return None


def _follow(started: "Batch") -> "Batch":
    """Ctrl-C stops the spending too. If the command is killed instead, the batch goes on."""

    def show(now: "Batch") -> None:
        progress.done = now.completed + now.failed
        progress.label = f"{progress.done:,} of {now.rows:,} rows, {now.spent} spent"

    try:
        with show_progress("Starting", started.rows) as progress:
            return connect().wait_batch(started.id, on_progress=show)
    except KeyboardInterrupt:
        click.echo(f"\nCancelling {started.id}. The same command resumes it.", err=True)
        connect().cancel_batch(started.id)
        raise


def _summary(ended: "Batch", output: str | None) -> list[str]:
    from itertools import islice

    failed = f", {ended.failed:,} failed" if ended.failed else ""
    lines = [
        f"{ended.status.capitalize()}: {ended.completed:,} of {counted(ended.rows, 'row')} "
        f"done{failed}. Spent {ended.spent} of {ended.max_price}."
    ]
    if ended.reason:
        lines.append(one_line(ended.reason.detail))
    if ended.failed:
        kinds: tuple[RowStatus, ...] = ("failed", "partial", "invalid")
        bad = (row for kind in kinds for row in connect().batch_rows(ended.id, status=kind))
        rows = islice(bad, _FAILURES_SHOWN)
        lines += (f"row {it.row}: {one_line(it.error and it.error.detail)}" for it in rows)
    if not output:
        lines.append(f"For the results, run: piecework batches results {ended.id} -o results.csv")
    elif output != "-":
        lines.append(f"The results are in {output}.")
    return lines


def _require_writable(output: str | None, as_json: bool, source: str = "-") -> None:
    if output == "-" and as_json:
        raise click.UsageError("Standard output can have the results or --json, but not both.")
    if not output or output == "-":
        return
    target = Path(output).expanduser()
    if target.is_dir() or not target.parent.is_dir():
        raise InvalidRequest(f"--output: {quoted(output, 200)} is not a file in a folder.")
    if target.resolve() == Path(source).expanduser().resolve():
        raise InvalidRequest("--output would replace the file of rows. Name another.")


def _write(batch_id: str, output: str, format: str | None = None) -> int:
    from piecework.cli.transfers import save

    suffix = Path(output).suffix[1:].lower()
    format = format or (suffix if suffix in _FORMATS else _FORMATS[0])
    return save(output, "batches", batch_id, "results", replaces=True, format=format)


def _print(found: "Batch", as_json: bool) -> None:
    if as_json:
        return print_json(found)
    return print_details(
        {
            "Batch": found.id,
            "File": found.name,
            "Status": found.status,
            "Reason": found.reason and found.reason.detail,
            "Capabilities": found.capabilities,
            "Input": [f"{it.name} → {it.field}" for it in found.columns if it.field],
            "Carried along": [it.name for it in found.columns if not it.field],
            "Rows": f"{found.rows:,}: {found.completed:,} done, {found.failed:,} failed",
            "Expected cost": found.estimate.expected,
            "At most": found.estimate.ceiling,
            "Cap": found.max_price,
            "Spent": found.spent,
        }
    )


@click.group()
def batches() -> None:
    """Follow, stop, resume and export your batches.

    \b
    Examples:
      piecework batches list
      piecework batches results BATCH_ID --output results.csv
    """


@batches.command("list")
@limit_option
@json_option
def list_(limit: int | None, as_json: bool) -> None:
    """List your batches, newest first.

    \b
    Examples:
      piecework batches list
    """
    found = take(connect().batches(), limit)
    rows = ((b.id, b.status, b.rows, b.completed, b.failed, b.spent, b.name) for b in found)
    headings = ("ID", "STATUS", "ROWS", "DONE", "FAILED", "SPENT", "FILE")
    print_list(found, as_json, headings, rows, "There are no batches.")


@batches.command()
@click.argument("batch_id")
@json_option
def show(batch_id: str, as_json: bool) -> None:
    """Show a batch's estimate and progress.

    \b
    Examples:
      piecework batches show BATCH_ID
    """
    _print(connect().get_batch(batch_id), as_json)


@batches.command()
@click.argument("batch_id")
@click.option("--status", type=click.Choice(_STATUSES), help="Only the rows with this status.")
@limit_option
@json_option
def rows(batch_id: str, status: "RowStatus | None", limit: int | None, as_json: bool) -> None:
    """List a batch's rows, each with its result or its error.

    \b
    Examples:
      piecework batches rows BATCH_ID --status failed
    """
    found = take(connect().batch_rows(batch_id, status=status), limit)
    shown = (
        (r.row, r.status, r.charge, r.error.detail if r.error else shortened(one_line(r.output)))
        for r in found
    )
    print_list(found, as_json, ("ROW", "STATUS", "CHARGE", "RESULT"), shown, "There are no rows.")


@batches.command()
@click.argument("batch_id")
@_output_option
@click.option("--format", type=click.Choice(_FORMATS), help="By default the file's name tells it.")
@json_option
def results(batch_id: str, output: str | None, format: str | None, as_json: bool) -> None:
    """Save or print every row with its result.

    \b
    Examples:
      piecework batches results BATCH_ID --output results.xlsx
    """
    _require_writable(output := output or "-", as_json)
    size = _write(batch_id, output, format)
    if output != "-":
        print_done(f"The results are in {output}.", {"file": output, "size": size}, as_json)


@batches.command()
@click.argument("batch_id")
@click.option("--retry-failed", is_flag=True, help="Also run the rows that failed free of charge.")
@_running_options
def resume(batch_id: str, output: str | None, wait: bool, as_json: bool, **terms: Any) -> None:
    """Start or resume a batch, raise its cap, or retry its failed rows.

    \b
    Examples:
      piecework batches resume BATCH_ID --max-price 20 --retry-failed --output results.csv
    """
    _require_writable(output, as_json)
    _finish(connect().resume_batch(batch_id, **terms, wait=False), output, wait, as_json)


@batches.command()
@click.argument("batch_id")
@json_option
def cancel(batch_id: str, as_json: bool) -> None:
    """Start no more rows. Those that are running finish.

    \b
    Examples:
      piecework batches cancel BATCH_ID
    """
    _print(connect().cancel_batch(batch_id), as_json)


@batches.command()
@click.argument("batch_id")
@yes_option
@json_option
def erase(batch_id: str, yes: bool, as_json: bool) -> None:
    """Erase a batch and its tasks' data for good, and waive contesting them.

    \b
    Examples:
      piecework batches erase BATCH_ID
    """
    confirm(f"Erase {batch_id} with its rows and results? They cannot be contested after.", yes)
    connect().erase_batch(batch_id)
    print_done(f"Erased {batch_id}.", {"id": batch_id, "erased": True}, as_json)
