"""A worker process that runs costly checks for a server. `checker.py` starts it.

Jobs come on standard input and answers go to standard output, each as a length and then JSON. The
process ends when its input does, and the kernel ends it when a job uses too much CPU time.
"""

import signal
import struct
import sys
from functools import lru_cache
from typing import Any

from msgspec import Raw, Struct

from piecework_schemas import wire
from piecework_schemas.checks import Check
from piecework_schemas.validation import FieldSchema, Misfit, first_misfit, unmet_demand

LENGTH = struct.Struct("!Q")
_COMPILED_SCHEMAS = 64


class FindMisfit(Struct, tag=True):
    schemas: list[Raw]
    values: list[Any]

    def run(self) -> Misfit | None:
        schemas = (_compiled(bytes(schema)) for schema in self.schemas)
        return first_misfit(list(zip(schemas, self.values, strict=True)))


class ApplyChecks(Struct, tag=True):
    checks: list[Check]
    values: list[Any]

    def run(self) -> list[str | None]:
        return list(map(unmet_demand, self.values, self.checks))


class CompileSchema(Struct, tag=True):
    schema: dict[str, Any]

    def run(self) -> str | None:
        try:
            FieldSchema(self.schema)
        except ValueError as fault:
            return str(fault)
        return None


Job = FindMisfit | ApplyChecks | CompileSchema


@lru_cache(maxsize=_COMPILED_SCHEMAS)
def _compiled(schema: bytes) -> FieldSchema:
    return FieldSchema(wire.load(schema, dict[str, Any]))


def _answer(body: bytes) -> bytes:
    job: Job = wire.load(body, Job)  # type: ignore[arg-type]
    return wire.encode(job.run())


def _serve(cpu_seconds: float) -> None:
    jobs, answers = sys.stdin.buffer, sys.stdout.buffer
    while head := jobs.read(LENGTH.size):
        # SIGPROF has no handler here, so it ends the process even inside native code.
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
        answer = _answer(jobs.read(*LENGTH.unpack(head)))
        answers.write(LENGTH.pack(len(answer)) + answer)
        answers.flush()


if __name__ == "__main__":
    _serve(float(sys.argv[1]))
