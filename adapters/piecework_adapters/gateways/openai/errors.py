"""Errors in OpenAI's format."""

from piecework_adapters.gateways.backend import Json
from piecework_adapters.gateways.payloads import receipt_of, why_no_result
from piecework_schemas.tasks import Task

_ERROR_TYPES = {
    401: "authentication_error",
    402: "insufficient_quota",
    403: "permission_error",
    429: "rate_limit_error",
}
_STATUSES = {
    "invalid_input": 422,
    "input_required": 409,
    "cancelled": 409,
    "erased": 410,
    "unfinished": 504,
}
_NEXT_STEPS = {
    "input_required": ' Answer in a new request, with "reply_to" set to the id of the task.',
    "unfinished": " Get it at /v1/tasks/ID, or stream the next one.",
}


class NoResult(Exception):
    """The task was accepted but has no result. Repeating the request would order another task."""

    def __init__(self, task: Task) -> None:
        problem = why_no_result(task)
        self.code, self.detail = problem.code, problem.detail + _NEXT_STEPS.get(problem.code, "")
        self.status = _STATUSES.get(problem.code, 502)
        self._task = task

    def body(self, status: int) -> Json:
        return error_body(status, self.code, self.detail, receipt=receipt_of(self._task))


def error_body(status: int, code: str, detail: str, **more: object) -> Json:
    kind = _ERROR_TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
    return {"error": {"message": detail, "type": kind, "param": None, "code": code, **more}}
