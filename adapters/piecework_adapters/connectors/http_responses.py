"""Reading an agent's HTTP response, and turning error responses into step failures."""

import json
import re
from collections.abc import Iterator
from http import HTTPStatus
from itertools import islice
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from piecework_adapters.connectors import blame
from piecework_adapters.net.outbound import Response
from piecework_schemas import limits
from piecework_schemas.messages import INVALID_INPUT, Failure
from piecework_schemas.text import NotText, decode, label_of

Medium = Literal["json", "form", "multipart", "text", "file"]

_BAD_INPUT = frozenset({304, 400, 404, 409, 410, 412, 413, 414, 416, 422, 423, 428, 431, 451})
_NOT_PROCESSED = frozenset({408, 425, 429})
_ERROR_KEYS = frozenset(
    {"error", "errors", "errordescription", "errormessage", "errormessages", "detail", "details"}
    | {"message", "msg", "title", "text", "reason", "description", "statusmessage", "issues"}
    | {"invalidparams", "violations", "fielderrors", "fieldviolations", "validationerrors"}
)
#: Where the usual frameworks name the field that an error is about.
_FIELD_KEYS = ("loc", "field", "param", "parameter", "property", "propertyPath", "pointer")
_ITEM_FIELD_KEYS = (*_FIELD_KEYS, "path", "instancePath", "name")
_ONLY_ERRORS = frozenset({"error", "errors", "error_description", "message", "code", "status"})
_ERROR_BYTES = 64 * limits.KIB
_ERROR_DEPTH = 4
_ERRORS_SHOWN = 5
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
    text = text_of(response)
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return _nearly_json(text)


def _nearly_json(text: str) -> Any:
    """Python writes a missing number as NaN, and templates leave raw line breaks in texts."""
    try:
        value = json.loads(text, strict=False, parse_constant={"NaN": None}.__getitem__)
        json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, KeyError, RecursionError):
        raise ValueError("not JSON") from None
    return value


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


def failure_of(
    response: Response, *, is_repeatable: bool, may_blame_input: bool = True, input: Any = None
) -> Failure:
    """The failure for a non-2xx response. `is_repeatable` says that a retry is harmless."""
    body = error_body(response) if len(response.body) <= _ERROR_BYTES else ""
    is_page = isinstance(body, str) and body.lstrip().startswith("<")
    status, text = response.status, "" if is_page else _cause(body)
    cause = blame.cause_of(text, input) or blame.cause_of(_code_in(body), input)
    if status == HTTPStatus.UNAUTHORIZED or cause == "credential":
        # Such answers quote a part of the key.
        cause, text = "credential", blame.CREDENTIAL_REFUSED
    # It is not truncated here, because redaction would miss half of a secret.
    message = f"The agent answered HTTP {status}. {text}".strip()
    # Some APIs answer 403 for a thing that does not exist, and 500 for a value that they refuse.
    is_telling = status == HTTPStatus.FORBIDDEN or (status == 500 and is_repeatable and cause)
    is_input = status in _BAD_INPUT or (is_telling and blame.quotes_a_value(text, input))
    if is_input and may_blame_input and cause in (None, "input"):
        return Failure(INVALID_INPUT, message, nothing_done=True)
    is_shed = status == HTTPStatus.SERVICE_UNAVAILABLE and "Retry-After" in response.headers
    not_processed = status in _NOT_PROCESSED or is_shed
    return Failure(
        f"http_{status}",
        message,
        retryable=not_processed or (is_repeatable and status >= 500),
        nothing_done=not_processed or 400 <= status < 500,
    )


def failure_in_body(body: Any, input: Any = None) -> Failure | None:
    """Detects an error in the body, since some APIs answer 200 whatever happens."""
    if not isinstance(body, dict):
        return None
    has_error = bool(body.get("error") or body.get("errors"))
    is_denied = body.get("ok") is False or body.get("success") is False
    is_bare = all(key in _ONLY_ERRORS or _is_void(key, value) for key, value in body.items())
    is_excused = (is_denied or body.get("status") == "error") and body.get("message") and is_bare
    if body.get("isError") is True or is_excused or (has_error and (is_denied or is_bare)):
        cause = _cause(body) or _cause(body.get("content"))
        failure = blame.failure(cause, input, "upstream_error")
        return replace(failure, message=f"The agent reported an error. {failure.message}".strip())
    return None


def _is_void(key: str, value: Any) -> bool:
    return value is None or (value is False and key in ("ok", "success"))


def _code_in(body: Any) -> str:
    """A code such as `INVALID_API_KEY` may be all that an error says."""
    error = body.get("error", body) if isinstance(body, dict) else None
    codes = map(error.get, ("code", "type", "status")) if isinstance(error, dict) else ()
    return " ".join(each for each in codes if isinstance(each, str))


def _cause(body: Any) -> str:
    causes = islice(filter(None, _causes(body, _ERROR_DEPTH, _FIELD_KEYS)), _ERRORS_SHOWN)
    return "; ".join(dict.fromkeys(causes))


def _causes(body: Any, depth: int, field_keys: tuple[str, ...]) -> Iterator[str]:
    """Each error text in a body, after the name of its field if the body gives one."""
    if isinstance(body, str):
        yield body.strip()
    elif depth and isinstance(body, list):
        for item in body[:_ERRORS_SHOWN]:
            yield from _causes(item, depth - 1, _ITEM_FIELD_KEYS)
    elif depth and isinstance(body, dict):
        is_by_field = not any(map(_is_error_key, body))
        for key, held in body.items():
            is_listed = _is_texts(held) and (is_by_field or key.lower() in ("title", "text"))
            is_listed |= is_by_field and isinstance(held, str) and depth < _ERROR_DEPTH
            if is_listed or _is_error_key(key):
                field = key if is_listed else _field_in(body, field_keys)
                causes = _causes(held, depth - 1, _FIELD_KEYS)
                yield from (f"{field}: {each}" if field else each for each in causes if each)


def _is_error_key(key: str) -> bool:
    return re.sub("[-_]", "", key).lower() in _ERROR_KEYS


def _is_texts(value: Any) -> bool:
    """Django, Rails, Laravel and ASP.NET give a list of texts under each field's name."""
    return isinstance(value, list) and bool(value) and isinstance(value[0], str)


def _field_in(error: dict[str, Any], keys: tuple[str, ...]) -> str:
    places = error | source if isinstance(source := error.get("source"), dict) else error
    place = next((places[key] for key in keys if places.get(key)), "")
    steps = place if isinstance(place, list) else [place]
    return ".".join(str(step) for step in steps if isinstance(step, str | int))


def endpoint_failure(status: int) -> Failure:
    """The failure for an HTTP error status from an A2A or MCP endpoint."""
    return Failure(
        code=f"http_{status}",
        message=f"The agent answered HTTP {status}.{_ADVICE.get(status, '')}",
        retryable=status == HTTPStatus.TOO_MANY_REQUESTS or status >= 500,
        nothing_done=status in _ADVICE or status == HTTPStatus.TOO_MANY_REQUESTS,
    )
