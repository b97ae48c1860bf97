"""The marketplace's side of the agent protocol, played by a test over a real NATS server."""

import itertools
import json
import os
from contextlib import asynccontextmanager, contextmanager
from datetime import UTC, datetime, timedelta

import nats
from aiohttp import web
from aiohttp.test_utils import TestServer

from piecework.sdk.agent.nats_connection import login_options
from piecework.server.bus.authority import Authority
from piecework.server.embedded.daemon import Progress
from piecework.server.embedded.installer import Cache, cache_directory
from piecework.server.embedded.nats import account_seed, launch_nats, nats_program
from piecework_schemas import wire
from piecework_schemas.listings import Listing
from piecework_schemas.messages import Acknowledge, Assignment, Cancel, Credentials, Hired
from piecework_schemas.tasks import Problem
from tests.harness import eventually

_numbers = itertools.count()


@contextmanager
def nats_server(home):
    """A server's address, and the authority that it trusts."""
    progress = Progress(print)
    program = nats_program(Cache(cache_directory(os.environ, print), progress), os.environ)
    authority = Authority(account_seed(home))
    with launch_nats(home, program, progress) as daemon:
        daemon.wait_until_ready(progress)
        yield daemon.url, authority


class Stage:
    def __init__(self):
        self.prefix = f"stage{next(_numbers)}"
        self.lifetime_seconds = 600
        self.heartbeat_seconds = 600
        self.current_version = "1.0.0"
        self.revoked = False
        self.credential_requests = []
        self.heartbeats = []
        self.results = {}
        self.nats = None

    async def use(self, server):
        await self.hang_up()
        self.nats_url, self.authority = server
        user = self.authority.issue_unlimited("platform")
        self.nats = await nats.connect(
            self.nats_url, allow_reconnect=False, **login_options(user.jwt, user.seed)
        )
        await self.nats.subscribe(f"{self.prefix}.from.>", cb=self._hear)
        await self.nats.flush()

    async def hang_up(self):
        if self.nats:
            await self.nats.close()

    async def assign(
        self, attempt, text="a b", *, step=None, seconds=60, capability="text.work", **more
    ):
        assignment = Assignment(
            capability=capability,
            input={"text": text} if isinstance(text, str) else text,
            task_id="task_1",
            step_id=step or f"step_{attempt}",
            attempt_id=attempt,
            deadline=datetime(2001, 1, 1, tzinfo=UTC),  # Far from the agent's own clock.
            timeout_seconds=seconds,
            max_tool_calls=7,
            **more,
        )
        reply = f"{self.prefix}.from.result.{attempt}"
        await self.nats.publish(f"{self.prefix}.to.work", wire.encode(assignment), reply)

    async def result(self, attempt, number=1):
        await eventually(lambda: len(self.results.get(attempt, ())) >= number)
        return self.results[attempt][number - 1]

    async def ask(self, attempt, *arguments, **options):
        await self.assign(attempt, *arguments, **options)
        result = await self.result(attempt)
        await self.acknowledge(attempt)
        return result

    async def acknowledge(self, *attempts):
        await self._control(Acknowledge(list(attempts)))

    async def cancel(self, attempt):
        await self._control(Cancel(attempt))

    async def refuse_hire(self, attempt, number, code):
        await self._control(Hired(attempt, number, error=Problem(code, "Refused.")))

    async def roll_call(self):
        """The heartbeat that answers, by which time the agent has read all that was sent."""
        heard = len(self.heartbeats)
        await self.nats.publish(f"{self.prefix}.to.roll_call")
        await eventually(lambda: len(self.heartbeats) > heard)
        return self.heartbeats[-1]

    async def _control(self, message):
        await self.nats.publish(f"{self.prefix}.to.control", wire.encode(message))

    async def _hear(self, message):
        name = message.subject.removeprefix(f"{self.prefix}.from.").removeprefix("result.")
        heard = self.heartbeats if name == "beat" else self.results.setdefault(name, [])
        heard.append(json.loads(message.data) if message.data else "no responders")

    async def answer(self, request):
        if self.revoked:
            problem = {"code": "unauthenticated", "detail": "The API key is revoked."}
            return web.json_response(problem, status=401)
        if "/versions/" in request.path:
            return web.json_response({"version": "1.0.0", "state": "earlier"})
        if not request.path.endswith("/credentials"):
            return web.Response(body=wire.encode(self._listing()))
        self.credential_requests.append(await request.json())
        return web.Response(body=wire.encode(self._credentials()))

    def _listing(self):
        return Listing(
            id="listing_1",
            name="acme/worker",
            version=self.current_version,
            description="Works.",
            status="active",
            available=bool(self.heartbeats),
            capabilities=(),
            published_at=datetime.now(UTC),
        )

    def _credentials(self):
        user = self.authority.issue(
            "instance_1",
            publish=[f"{self.prefix}.from.>"],
            subscribe=[f"{self.prefix}.to.{name}" for name in ("work", "control", "roll_call")],
            expires_at=datetime.now(UTC) + timedelta(seconds=self.lifetime_seconds + 2),
        )
        return Credentials(
            instance="instance_1",
            urls=[self.nats_url],
            jwt=user.jwt,
            seed=user.seed,
            lifetime_seconds=self.lifetime_seconds,
            heartbeat_seconds=self.heartbeat_seconds,
            work_subject=f"{self.prefix}.to.work",
            control_subject=f"{self.prefix}.to.control",
            roll_call_subject=f"{self.prefix}.to.roll_call",
            heartbeat_subject=f"{self.prefix}.from.beat",
        )


@asynccontextmanager
async def staged(server):
    stage = Stage()
    await stage.use(server)
    application = web.Application()
    application.router.add_route("*", "/{path:.*}", stage.answer)
    async with TestServer(application) as http:
        stage.url = str(http.make_url(""))
        try:
            yield stage
        finally:
            await stage.hang_up()
