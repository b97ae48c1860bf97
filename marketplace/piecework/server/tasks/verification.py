"""Verifying a result on the server, with the rules of `rules/verifier.py`.

Costly schema checks go through the `Checker`, so that they never block the event loop.
"""

import asyncio
from typing import Any

from piecework.rules.examples import differences
from piecework.rules.verifier import (
    declared_output,
    describe_failures,
    require_fit,
    require_passed,
    tolerate,
)
from piecework.server.admission.checker import Checker, Requester
from piecework.server.dictionary.dictionary import Dictionary
from piecework.server.tasks.state import Fields
from piecework_schemas.checks import Check
from piecework_schemas.manifests import Capability, Example
from piecework_schemas.mappings import Mapping


async def verify_async(
    data: dict[str, Any],
    capability: Capability,
    mapping: Mapping,
    dictionary: Dictionary,
    who: Requester,
    imported_by: str | None,
) -> Fields:
    """The result's declared fields, under their canonical names. Raises `Rejected`."""
    dictionary = dictionary.for_capability(capability)
    await dictionary.compile(capability.all_outputs)
    output = declared_output(data, capability, mapping, dictionary, imported_by)
    misfit = await dictionary.checker.first_misfit(dictionary.with_schemas(output.items()), who)
    if misfit and imported_by and misfit.cause == "schema":
        pairs = await asyncio.to_thread(tolerate, output, capability, mapping, dictionary)
        misfit = await dictionary.checker.first_misfit(pairs, who)
    require_fit(output, misfit)
    if capability.checks:
        require_passed(await find_failed_checks(output, capability.checks, dictionary.checker, who))
    return dictionary.with_former_names(output)


async def find_failed_checks(
    output: Fields, checks: dict[str, Check], checker: Checker, who: Requester
) -> list[str]:
    """Like `verifier.failed_checks`, but it never blocks the event loop."""
    names = [name for name in checks if name in output]
    values, applied = [output[name] for name in names], [checks[name] for name in names]
    return list(describe_failures(names, await checker.unmet_demands(values, applied, who)))


async def is_right_answer(
    output: Fields, case: Example, capability: Capability, checker: Checker, who: Requester
) -> bool:
    """Only the fields that the listing declares are judged, as a rival may leave others out."""
    declared = capability.all_outputs
    judged = Example(
        case.input,
        {name: value for name, value in case.output.items() if name in declared},
        {name: check for name, check in case.checks.items() if name in declared},
    )
    if any(differences(output, judged)):
        return False
    return not await find_failed_checks(output, judged.checks, checker, who)
