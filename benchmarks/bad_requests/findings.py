"""What was sent, and what went wrong."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import httpx

#: A request that takes longer has hung.
PATIENCE_SECONDS = 30
_SHOWN_CHARS = 600


class Findings(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        #: By operation or form, how often it gave each status.
        self.statuses: dict[str, Counter[int]] = {}
        #: One example of each kind of fault, by where it was met.
        self.faults: dict[tuple[str, str], str] = {}
        self._subject = self._sent = ""

    @contextmanager
    def hearing_the_log(self) -> Iterator[None]:
        logging.getLogger().addHandler(self)
        try:
            yield
        finally:
            logging.getLogger().removeHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        lines = logging.Formatter().format(record).splitlines()
        self.note(f"logged {lines[-1][:80]}", "\n".join(lines[-12:]))

    def note(self, kind: str, details: str = "") -> None:
        self.faults.setdefault((self._subject, kind), f"{self._sent}\n{details}")

    def send(
        self, subject: str, http: httpx.Client, request: httpx.Request
    ) -> httpx.Response | None:
        sent = f"{str(request.url)[:_SHOWN_CHARS]} {request.read()[:_SHOWN_CHARS]!r}"
        self._subject, self._sent = subject, f"{request.method} {sent}"
        try:
            response = _answer(http, request)
        except httpx.TransportError as fault:
            self.note(f"no answer: {type(fault).__name__}")
            return None
        self.statuses.setdefault(subject, Counter())[response.status_code] += 1
        if response.is_server_error and response.status_code != httpx.codes.SERVICE_UNAVAILABLE:
            self.note(f"status {response.status_code}", response.text[:_SHOWN_CHARS])
        return response

    def never_obliged(self) -> list[str]:
        """Those of which only the refusals were tried."""
        return sorted(name for name, seen in self.statuses.items() if min(seen) >= 400)

    def report(self) -> str:
        return "\n\n".join(
            f"{subject}: {kind}\n{example}" for (subject, kind), example in self.faults.items()
        )


def _answer(http: httpx.Client, request: httpx.Request) -> httpx.Response:
    """The events of a task that waits for a reply would go on for an hour."""
    if not request.url.path.endswith("/events"):
        return http.send(request)
    response = http.send(request, stream=True)
    if response.headers.get("content-type", "").startswith("text/event-stream"):
        response.close()
        cut = httpx.Response(response.status_code, headers=response.headers, request=request)
        cut.elapsed = response.elapsed
        return cut
    response.read()
    return response
