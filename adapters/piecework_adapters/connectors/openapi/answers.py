"""Reads a web API's response by the media type that came, as far as its route allows that type.

A result's data has the parts `status`, `header`, `body`, `rest`, `text` and `file`.
"""

from email.message import Message
from http import HTTPStatus
from typing import Any

from piecework_adapters.connectors import http_responses
from piecework_adapters.connectors.calls import Attachment, Call
from piecework_adapters.connectors.http_responses import medium_of
from piecework_adapters.connectors.openapi.media import ANY_FILE
from piecework_adapters.net.outbound import Response
from piecework_schemas.messages import Failure, Result, Success
from piecework_schemas.runtimes import HttpRoute
from piecework_schemas.text import NotText

_UNREPEATABLE_METHODS = frozenset({"POST", "PATCH"})
_Parts = dict[str, Any]


async def result_of(response: Response, route: HttpRoute, call: Call, origin: str) -> Result:
    if not 200 <= response.status < 300:
        return http_responses.failure_of(
            response,
            is_repeatable=route.method not in _UNREPEATABLE_METHODS,
            may_blame_input=_may_blame_input(response, call),
            input=call.assignment.input,
        )
    try:
        parts = await _Content(response, route, call).parts()
    except NotText as fault:
        return http_responses.unreadable(fault)
    if isinstance(parts, Failure):
        return parts
    if "rest" in call.wanted:
        parts["rest"] = _rest_of(parts.get("body"), route)
    if "header" in call.wanted:
        parts["header"] = _headers_of(response, origin)
    return Success({"status": response.status, **parts})


def _may_blame_input(response: Response, call: Call) -> bool:
    """A web page that says 404 for a fixed path means that the API is not at this address."""
    input, is_page = call.assignment.input, response.body.lstrip().startswith(b"<")
    is_gone = response.status == HTTPStatus.NOT_FOUND and is_page and "path" not in input
    return bool(input) and not is_gone


class _Content:
    def __init__(self, response: Response, route: HttpRoute, call: Call) -> None:
        self._response = response
        self._call = call
        self._accept = route.accept or ""
        self._promised = {medium_of(each) for each in self._accept.split(",") if each}
        self._media_type = response.headers.get("Content-Type", "text/plain")
        self._medium = medium_of(self._media_type)

    async def parts(self) -> _Parts | Failure:
        """Raises NotText."""
        if not self._response.body:
            return {"body": "" if self._promised == {"text"} else None}
        if parts := self._as_json():
            return parts
        if http_responses.is_unexpected_html(self._response, self._accept):
            return self._unexpected("a web page")
        if self._is_file():
            return await self._as_file()
        wanted = self._call.wanted
        if wanted and wanted <= {"status", "header"}:
            return {}
        if self._medium == "file" and "text" not in self._promised:
            detail = f"The agent answered with {self._media_type}, and has no output for a file."
            return Failure("bad_answer", detail)
        return {"text" if "text" in wanted else "body": http_responses.text_of(self._response)}

    def _as_json(self) -> _Parts | Failure | None:
        """None if it is to be read in another way. JSON often comes under another type's name."""
        if self._medium != "json" and self._promised != {"json"}:
            return None
        is_expected = not self._promised or "json" in self._promised
        try:
            value = http_responses.json_of(self._response)
        except ValueError as fault:
            is_other = self._medium != "json" and "file" in self._call.wanted
            if is_other or "text" in self._promised or not is_expected:
                return None
            if isinstance(fault, NotText):
                raise
            detail = f"The agent answered HTTP {self._response.status}, but not in JSON."
            return Failure("bad_answer", detail)
        if failure := http_responses.failure_in_body(value, self._call.assignment.input):
            return failure
        if is_expected:
            return {"body": value}
        is_any = "text" in self._promised or ANY_FILE in self._accept
        return None if is_any else self._unexpected("JSON")

    def _is_file(self) -> bool:
        if not self._call.access.files.may_store:
            return False
        if "file" not in self._call.wanted or self._medium in ("file", "multipart"):
            return True
        if self._disposition().get_content_disposition() == "attachment":
            return "text" not in self._promised
        return "file" in self._promised and "text" not in self._promised

    async def _as_file(self) -> _Parts:
        name = self._disposition().get_filename("file")
        file = Attachment(name, self._media_type, self._response.body)
        part = "file" if "file" in self._call.wanted else "body"
        return {part: await self._call.access.files.store(file)}

    def _disposition(self) -> Message:
        header = Message()
        header["Content-Disposition"] = self._response.headers.get("Content-Disposition", "")
        return header

    def _unexpected(self, came: str) -> Failure:
        return Failure("bad_answer", f"The agent answered with {came}, not {self._accept}.")


def _rest_of(body: Any, route: HttpRoute) -> Any:
    if not isinstance(body, dict):
        return body
    known = set(route.answer_properties)
    return {name: value for name, value in body.items() if name not in known} or None


def _headers_of(response: Response, origin: str) -> dict[str, str]:
    """By their names in lower case. Links lose the API's origin, which only its seller may know."""
    values: dict[str, list[str]] = {}
    for name, value in response.headers.items():
        text = value.encode(errors="replace").decode()
        values.setdefault(name.lower(), []).append(text.replace(f"{origin}/", "/"))
    return {name: ", ".join(each) for name, each in values.items() if name != "set-cookie"}
