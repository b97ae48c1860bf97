"""What an HTTP status says, where an A2A or MCP endpoint answers with one of its own."""

from http import HTTPStatus

from piecework_schemas.messages import Failure

_CREDENTIAL = " Its credential may be missing or out of date."
_ADDRESS = " Its address may be wrong."
_ADVICE = {401: _CREDENTIAL, 403: _CREDENTIAL, 404: _ADDRESS, 405: _ADDRESS}


def failure_of(status: int) -> Failure:
    return Failure(
        code=f"http_{status}",
        message=f"The agent answered HTTP {status}.{_ADVICE.get(status, '')}",
        retryable=status == HTTPStatus.TOO_MANY_REQUESTS or status >= 500,
        nothing_done=status in _ADVICE or status == HTTPStatus.TOO_MANY_REQUESTS,
    )
