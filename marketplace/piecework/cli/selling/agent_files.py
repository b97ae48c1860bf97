"""Loading a seller's manifest or Python file, and serving the file, with or without auto-reload."""

import os
import sys
import traceback
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from pathlib import Path
from types import ModuleType

import click

from piecework.cli.files import document_file, marketplace_schema, read_bytes, starter_schema
from piecework.cli.output import printable
from piecework.cli.selling.decision_log import log_decisions_to
from piecework.kit import Loop, Model, Skill
from piecework.kit.models import load_client
from piecework.sdk.agent.agent import Agent, is_loading_agent_file, serve_until_signalled
from piecework.sdk.client.saved_login import effective_login
from piecework_schemas import limits
from piecework_schemas.documents.struct_coercion import FieldSchemas
from piecework_schemas.errors import InvalidManifest, PieceworkError
from piecework_schemas.manifests import Manifest

#: Not "__main__", so that the file's own `agent.run()` stays behind its guard.
_MODULE = "__agent__"
_DRAIN_SECONDS = 10


def read_manifest(name: str, schemas: FieldSchemas = marketplace_schema) -> Manifest:
    with manifest_file(name, schemas) as manifest:
        return manifest


def manifest_file(
    name: str, schemas: FieldSchemas = marketplace_schema
) -> AbstractContextManager[Manifest]:
    """Read a manifest. An error raised in the block gets its line number in the file."""
    if name.endswith(".py"):
        return nullcontext(load_agent(name).manifest())
    return document_file(name, Manifest, InvalidManifest, schemas)


def read_with_skills(name: str) -> tuple[Manifest, list[Skill]]:
    """The manifest, with the skills that a Python file defines, imports or gives to its loops."""
    if not name.endswith(".py"):
        return read_manifest(name, starter_schema), []
    module = _execute(name)
    held = [each.skills if isinstance(each, Loop) else [each] for each in vars(module).values()]
    skills = dict.fromkeys(each for group in held for each in group if isinstance(each, Skill))
    return _agent_in(module, name).manifest(), list(skills)


def load_agent(name: str) -> Agent:
    """Run a Python file, and find its one agent, or else the one that it calls `agent`."""
    return _agent_in(_execute(name), name)


def load_to_run(name: str) -> Agent:
    """Load an agent, and any configured LLM's client, so that the first call need not wait."""
    agent = load_agent(name)
    if Model.configured():
        load_client()
    return agent


def _agent_in(module: ModuleType, name: str) -> Agent:
    found = {key: each for key, each in vars(module).items() if isinstance(each, Agent)}
    if "agent" in found:
        return found["agent"]
    if not found:
        raise InvalidManifest(f"{name} defines no Agent. To see one that does, run: piecework init")
    if len(set(found.values())) > 1:
        raise InvalidManifest(f'{name} defines {", ".join(found)}. Name the one to use "agent".')
    return next(iter(found.values()))


def _execute(name: str) -> ModuleType:
    source = read_bytes(name, limits.DOCUMENT_BYTES)
    path = Path(name).expanduser().resolve()
    module = sys.modules[_MODULE] = ModuleType(_MODULE)
    module.__file__ = str(path)
    sys.path.insert(0, str(path.parent))
    reading = is_loading_agent_file.set(True)
    try:
        with redirect_stdout(sys.stderr):  # Standard output may be a program's JSON.
            exec(compile(source, path, "exec"), vars(module))  # noqa: S102
    except (Exception, SystemExit) as error:
        raise InvalidManifest(f"{name}{_line(error, path)}: {_cause(error)}") from None
    finally:
        is_loading_agent_file.reset(reading)
    return module


def _line(error: BaseException, path: Path) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    numbers = [frame.lineno for frame in frames if frame.filename == str(path)]
    if not numbers and isinstance(error, SyntaxError):
        numbers = [error.lineno]
    return f", line {numbers[-1]}" if numbers and numbers[-1] else ""


def _cause(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return f'it exits ({error}) as it is read. Put that under: if __name__ == "__main__":'
    return error.detail if isinstance(error, PieceworkError) else f"{type(error).__name__}: {error}"


def serve_file(file: str, capacity: int, decisions: str | None) -> None:
    agent, login = load_to_run(file), effective_login(os.environ)
    with log_decisions_to(decisions):
        serve_until_signalled(
            lambda stop: agent.serve(login.url, login.api_key, capacity=capacity, stop=stop)
        )


def serve_reloading(file: str, capacity: int, decisions: str | None) -> None:
    """Restart in a new process on each change, so that no state of the old code remains."""
    from watchfiles import PythonFilter, run_process

    read_bytes(file, limits.DOCUMENT_BYTES)  # A wrong path is not worth waiting on.
    run_process(
        Path(file).expanduser().resolve().parent,
        target=_serve_or_report,
        args=(file, capacity, decisions),
        callback=lambda _: click.echo("The code has changed. Reloading.", err=True),
        watch_filter=PythonFilter(),
        sigint_timeout=_DRAIN_SECONDS,
        ignore_permission_denied=True,
    )


def _serve_or_report(file: str, capacity: int, decisions: str | None) -> None:
    # Python trusts a cached module whose source has the same size and the same second.
    sys.dont_write_bytecode = True
    try:
        serve_file(file, capacity, decisions)
    except PieceworkError as error:
        message = f"Error ({error.code}): {printable(error.detail)}\nWaiting for a change."
        click.echo(message, err=True)
    except KeyboardInterrupt:
        return
