"""A transport that gives a client the answers of a script."""

from datetime import UTC, datetime

import httpx

from piecework import Money, Task
from piecework_schemas import wire
from piecework_schemas.tasks import TaskCharge

URL = "http://127.0.0.1:1"


def task(status):
    body = Task(
        id="task_1",
        status=status,
        output={},
        error=None,
        charge=TaskCharge(),
        ceiling=Money(0),
        steps=[],
        trace_id="trace_1",
        created_at=datetime.now(UTC),
        finished_at=None,
    )
    return httpx.Response(200, content=wire.encode(body))


def problem(status, code, **headers):
    body, request = {"code": code, "detail": "Because."}, httpx.Request("GET", "http://market.test")
    return httpx.Response(status, json=body, headers=headers, request=request)


class Script(httpx.MockTransport):
    def __init__(self, *answers):
        super().__init__(self._answer)
        self.answers, self.requests = list(answers), []

    def _answer(self, request):
        self.requests.append(request)
        if isinstance(answer := self.answers.pop(0), Exception):
            raise answer
        return answer
