"""The part of Apify's API that runs one actor, `acme/finder`."""

import asyncio
from datetime import UTC, datetime

from aiohttp import web

from tests.harness.web_apis import KEY

INPUT_SCHEMA = {
    "title": "Finder Input",
    "type": "object",
    "schemaVersion": 1,
    "properties": {"text": {"type": "string", "description": "A text.", "editor": "textarea"}},
    "required": ["text"],
}


class Apify:
    """An answer for `web_api`. Runs end with `outcome` once `may_finish` is set."""

    def __init__(self, items):
        self.items, self.outcome = items, "SUCCEEDED"
        self.runs = []
        self.waiting = 0
        self.may_finish = asyncio.Event()
        self.may_finish.set()
        #: What becomes of the answer to a start: "lost", "held" or None.
        self.start_fault = None

    async def __call__(self, request):
        if request.headers.get("Authorization") != f"Bearer {KEY}":
            return refusal(401, "token-not-provided", "Authentication token was not provided")
        match request.method, request.path.split("/")[2:]:
            case "GET", ["actors", "acme~finder", "builds", "default"]:
                return {"data": {"actorDefinition": {"name": "finder", "input": INPUT_SCHEMA}}}
            case "GET", ["actors", "acme~finder", "runs"]:
                return {"data": {"items": self._listed(request.query["startedAfter"])}}
            case "POST", ["actors", "acme~finder", "runs"]:
                return await self._start(request)
            case "GET", ["actor-runs", id]:
                return {"data": await self._awaited(self.runs[int(id)], request)}
            case "POST", ["actor-runs", id, "abort"]:
                self.runs[int(id)]["status"] = "ABORTED"
                return {"data": self.runs[int(id)]}
            case "GET", ["datasets", "found", "items"]:
                return self.items[int(request.query["offset"]) :][: int(request.query["limit"])]
        return refusal(404, "record-not-found", "Actor was not found")

    def _listed(self, since):
        return [
            {"id": run["id"], "status": run["status"], "meta": {"origin": "API"}}
            for run in reversed(self.runs)
            if datetime.fromisoformat(run["startedAt"]) >= datetime.fromisoformat(since)
        ]

    async def _start(self, request):
        if not (given := await request.json()).get("text"):
            return refusal(400, "invalid-input", "Field input.text is required")
        run = {"id": str(len(self.runs)), "status": "READY", "defaultDatasetId": "found"}
        run |= {"startedAt": datetime.now(UTC).isoformat(), "input": given}
        run |= {
            "options": dict(request.query),
            "meta": {"userAgent": request.headers["User-Agent"]},
        }
        self.runs.append(run)
        if self.start_fault == "lost":
            request.transport.abort()
        elif self.start_fault == "held":
            await asyncio.Event().wait()
        return web.json_response({"data": run}, status=201)

    async def _awaited(self, run, request):
        if "waitForFinish" in request.query:
            self.waiting += 1
            await self.may_finish.wait()
            run |= {"status": self.outcome, "statusMessage": "The site is gone."}
        return run


def refusal(status, kind, message):
    return web.json_response({"error": {"type": kind, "message": message}}, status=status)
