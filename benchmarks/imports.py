"""The time and memory that a 5 MB OpenAPI file takes to import: `python -m benchmarks.imports`."""

import json
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from random import Random
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import yaml

FILE_BYTES = 5_000_000
RUNS = 3
_WORDS = ("account", "amount", "city", "code", "date", "email", "invoice", "item", "label", "name")
_WORDS_TOO = (
    "order",
    "owner",
    "page",
    "price",
    "product",
    "state",
    "status",
    "text",
    "title",
    "url",
)

Json = dict[str, Any]


class Api:
    """Resources that refer to each other, in circles too, with four operations each."""

    def __init__(self, resources: int) -> None:
        self._random, self._resources = Random(1), resources

    def document(self) -> Json:
        numbers = range(self._resources)
        return {
            "openapi": "3.0.3",
            "info": {"title": "Large", "version": "1.0.0"},
            "servers": [{"url": "https://large.example"}],
            "paths": {path: item for n in numbers for path, item in self._paths(n).items()},
            "components": {"schemas": {f"Thing{n}": self._thing() for n in numbers}},
        }

    def _paths(self, number: int) -> Json:
        def body() -> Json:
            return {
                "description": self._say(),
                "content": {"application/json": {"schema": _to(number)}},
            }

        def operation(verb: str, *parameters: Json) -> Json:
            named = {"operationId": f"{verb}Thing{number}", "description": self._say()}
            return named | {"parameters": list(parameters), "responses": {"200": body()}}

        def id() -> Json:
            return {"name": "id", "in": "path", "required": True, "schema": {"type": "string"}}

        filters = ({"name": self._name(), "in": "query", "schema": self._value()} for _ in range(4))
        made = operation("create") | {"requestBody": body()}
        return {
            f"/things{number}": {"get": operation("list", *filters), "post": made},
            f"/things{number}/{{id}}": {
                "get": operation("get", id()),
                "delete": operation("drop", id()),
            },
        }

    def _thing(self) -> Json:
        fields = {self._name(): self._value() for _ in range(12)}
        fields["parent"] = _to(self._random.randrange(self._resources))
        return {"type": "object", "required": list(fields)[:2], "properties": fields}

    def _value(self) -> Json:
        kind = self._random.choice(("string", "string", "integer", "boolean"))
        return {"type": kind, "description": self._say()}

    def _name(self) -> str:
        return f"{self._random.choice(_WORDS)}_{self._random.choice(_WORDS_TOO)}"

    def _say(self) -> str:
        return " ".join(self._random.choices(_WORDS + _WORDS_TOO, k=10)).capitalize() + "."


def _to(number: int) -> Json:
    return {"$ref": f"#/components/schemas/Thing{number}"}


def _written(resources: int, syntax: str) -> str:
    document = Api(resources).document()
    if syntax == "json":
        return json.dumps(document, indent=2)
    return yaml.dump(document, Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper))


def _of_full_size(syntax: str) -> str:
    return _written(FILE_BYTES * 100 // len(_written(100, syntax)) + 1, syntax)


def _alias_bomb() -> str:
    levels = (f"l{n + 1}: &l{n + 1} [{', '.join([f'*l{n}'] * 9)}]" for n in range(30))
    return "\n".join(["l0: &l0 lol", *levels])


def _run(file: Path) -> tuple[float, float, float, str]:
    """The whole command's seconds, processor seconds and megabytes, and what came of it."""
    command = [str(Path(sys.executable).with_name("piecework")), "import", "openapi", str(file)]
    with (printed := file.with_suffix(".out")).open("wb") as output:
        start = perf_counter()
        process = subprocess.Popen([*command, "--dry-run", "--json"], stdout=output, stderr=output)
        _, process.returncode, usage = os.wait4(process.pid, 0)
    seconds, outcome = perf_counter() - start, "refused"
    if not process.returncode:
        draft = json.loads(printed.read_bytes())
        outcome = f"{len(draft['manifest']['capabilities'])} imported, {len(draft['skipped'])} left"
    return seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000, outcome


def _write_files(folder: Path) -> list[Path]:
    texts = {f"large.{syntax}": _of_full_size(syntax) for syntax in ("json", "yaml")}
    texts["bomb.yaml"] = _alias_bomb()
    for name, text in texts.items():
        (folder / name).write_text(text)
    return [folder / name for name in texts]


def main() -> None:
    # A child's peak memory starts at its parent's, so another process makes the files.
    with TemporaryDirectory() as folder, ProcessPoolExecutor(1) as writer:
        for file in writer.submit(_write_files, Path(folder)).result():
            *figures, outcomes = zip(*(_run(file) for _ in range(RUNS)), strict=True)
            seconds, busy, megabytes = map(median, figures)
            print(
                f"{file.name} ({file.stat().st_size / 1e6:.1f} MB): {seconds:.1f} s, "
                f"{busy:.1f} s of processor, {megabytes:.0f} MB; {outcomes[0]}"
            )


if __name__ == "__main__":
    main()
