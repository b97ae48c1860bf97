"""Has a seller's endpoint run a function call, which is written as a model would write it."""

from piecework_adapters.foreign import http_answers
from piecework_adapters.foreign.calls import Call
from piecework_schemas import limits, wire
from piecework_schemas.messages import Result, Success
from piecework_schemas.text import NotText


async def run(url: str, function: str, call: Call) -> Result:
    access, assignment = call.access, call.assignment
    called = {"name": function, "arguments": wire.encode(assignment.input).decode()}
    response = await access.outbound.request(
        "POST",
        url,
        headers=access.keyed_headers() | {"Content-Type": "application/json"},
        body=wire.encode({"id": assignment.step_id, "type": "function", "function": called}),
        timeout_seconds=assignment.timeout_seconds,
        max_bytes=limits.RESULT_BYTES,
    )
    if not 200 <= response.status < 300:
        return http_answers.failure_of(response, is_repeatable=False)
    try:
        result = http_answers.json_or_text(response)
    except NotText as fault:
        return http_answers.unreadable(fault)
    return http_answers.disguised_failure(result) or Success({"result": result})
