"""Reading an agent's HTTP response, and turning error responses into step failures."""

import re
from http import HTTPStatus
from typing import Any, Literal

import msgspec

from piecework_adapters.net.outbound import Response
from piecework_schemas import limits
from piecework_schemas.messages import INVALID_INPUT, Failure
from piecework_schemas.text import NotText, decode, label_of

Medium = Literal["json", "form", "multipart", "text", "file"]

_BAD_INPUT = frozenset({400, 404, 409, 410, 412, 413, 414, 416, 422})
_NOT_PROCESSED = frozenset({408, 425, 429})
_ERROR_KEYS = ("error", "errors", "error_description", "detail", "message", "msg", "title", "text")
_ONLY_ERRORS = frozenset({"error", "errors", "error_description", "message", "code", "status"})
_ERROR_BYTES = 64 * limits.KIB
_ERROR_DEPTH = 4
_ERRORS_SHOWN = 3
_TEXT_TYPES = ("xml", "yaml", "ndjson", "jsonl", "javascript", "graphql", "sql")
_PAGE = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:\s++|<!--.*?-->)*+<(?:!doctype\s+html|html|head|body)[\s>]",
    re.IGNORECASE | re.DOTALL,
)
_PAGE_HEAD_BYTES = 4 * limits.KIB
_ANY_TYPE = frozenset({"", "*/*", "text/*", "application/*"})
#: An HTML page that is stored or quoted may honestly have one of these types.
_VAGUE_TYPES = frozenset({"application/octet-stream", "text/plain"})
_CREDENTIAL = " Its credential may be missing or out of date."
_ADDRESS = " Its address may be wrong."
_ADVICE = {401: _CREDENTIAL, 403: _CREDENTIAL, 404: _ADDRESS, 405: _ADDRESS}


def medium_of(media_type: str) -> Medium:
    essence = media_type.partition(";")[0].strip().lower()
    if essence.endswith(("/json", "+json")):
        return "json"
    if essence == "application/x-www-form-urlencoded":
        return "form"
    if essence == "multipart/form-data":
        return "multipart"
    is_text = essence.startswith("text/") or essence.endswith(_TEXT_TYPES)
    return "text" if is_text and not essence.startswith("image/") else "file"


def is_unexpected_html(response: Response, promised_type: str) -> bool:
    """Whether a web page, such as a proxy's sign-in form, came in place of the expected type."""
    promised = promised_type.partition(";")[0].strip().lower()
    if "html" in promised or promised in _ANY_TYPE:
        return False
    is_shown = "html" in response.headers.get("Content-Type", "").lower()
    is_saved = response.headers.get("Content-Disposition", "").lower().startswith("attachment")
    if promised in _VAGUE_TYPES and (is_saved or not is_shown):
        return False
    return _PAGE.match(response.body[:_PAGE_HEAD_BYTES]) is not None


def text_of(response: Response) -> str:
    """Raises NotText."""
    return decode(response.body, label_of(response.body, response.headers.get("Content-Type", "")))


def json_of(response: Response) -> Any:
    """Raises ValueError."""
    try:
        return msgspec.json.decode(text_of(response))
    except (msgspec.DecodeError, RecursionError):
        raise ValueError("not JSON") from None


def json_or_text(response: Response) -> Any:
    """Raises NotText."""
    try:
        return json_of(response)
    except ValueError:
        return text_of(response)


def error_body(response: Response) -> Any:
    """The body to search for an error message. It is empty if the response is not text."""
    try:
        return json_or_text(response)
    except NotText:
        return ""


def unreadable(fault: NotText) -> Failure:
    return Failure(
        "bad_answer",
        f"The agent's answer cannot be read: {fault} Its Content-Type must name its charset.",
    )


def failure_of(response: Response, *, is_repeatable: bool, may_blame_input: bool = True) -> Failure:
    """The failure for a non-2xx response. `is_repeatable` says that a retry is harmless."""
    status, message = response.status, _message(response)
    if status in _BAD_INPUT and may_blame_input:
        return Failure(INVALID_INPUT, message, nothing_done=True)
    is_shed = status == HTTPStatus.SERVICE_UNAVAILABLE and "Retry-After" in response.headers
    not_processed = status in _NOT_PROCESSED or is_shed
    return Failure(
        f"http_{status}",
        message,
        retryable=not_processed or (is_repeatable and status >= 500),
        nothing_done=not_processed or 400 <= status < 500,
    )


def failure_in_body(body: Any) -> Failure | None:
    """Detects an error in the body, since some APIs answer 200 whatever happens."""
    if not isinstance(body, dict):
        return None
    has_error = bool(body.get("error") or body.get("errors"))
    is_denied = body.get("ok") is False or body.get("success") is False
    is_bare = all(key in _ONLY_ERRORS or _is_void(key, value) for key, value in body.items())
    is_excused = (is_denied or body.get("status") == "error") and body.get("message") and is_bare
    if body.get("isError") is True or is_excused or (has_error and (is_denied or is_bare)):
        cause = _cause(body) or _cause(body.get("content"))
        return Failure("upstream_error", f"The agent reported an error. {cause}".strip())
    return None


def _is_void(key: str, value: Any) -> bool:
    return value is None or (value is False and key in ("ok", "success"))


def _message(response: Response) -> str:
    """The message is not truncated here, because redaction would miss half of a secret."""
    if response.status == HTTPStatus.UNAUTHORIZED:
        # Such answers quote a part of the key.
        return "The agent answered HTTP 401. Its seller must set or renew its credential."
    body = error_body(response) if len(response.body) <= _ERROR_BYTES else ""
    is_page = isinstance(body, str) and body.lstrip().startswith("<")
    return f"The agent answered HTTP {response.status}. {'' if is_page else _cause(body)}".strip()


def _cause(body: Any, depth: int = _ERROR_DEPTH) -> str:
    if isinstance(body, str):
        return body.strip()
    if isinstance(body, dict):
        body = [body[key] for key in _ERROR_KEYS if key in body]
    if not (depth and isinstance(body, list)):
        return ""
    causes = (_cause(each, depth - 1) for each in body[:_ERRORS_SHOWN])
    return "; ".join(dict.fromkeys(filter(None, causes)))


def endpoint_failure(status: int) -> Failure:
    """The failure for an HTTP error status from an A2A or MCP endpoint."""
    return Failure(
        code=f"http_{status}",
        message=f"The agent answered HTTP {status}.{_ADVICE.get(status, '')}",
        retryable=status == HTTPStatus.TOO_MANY_REQUESTS or status >= 500,
        nothing_done=status in _ADVICE or status == HTTPStatus.TOO_MANY_REQUESTS,
    )
