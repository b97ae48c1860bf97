"""A Stripe on loopback that keeps objects and idempotency keys, sends events, and can fail."""

import copy
import hmac
import inspect
import json
import operator
import time
from collections import defaultdict
from itertools import count
from typing import NamedTuple

from aiohttp import web

from tests.harness.stripe.contract import Breach

KEY = "sk_test_for_tests_only"
SECRET = "whsec_for_the_platform"
#: Of the second destination. Thin events cannot share one with the others.
CONNECT_SECRET = "whsec_for_connected_accounts"
WEBHOOK_PATH = "/v1/stripe/events"

_BOUNDS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}


class Refusal(Exception):
    """An operation's error. Stripe stores it under the idempotency key, like any answer."""

    def __init__(self, code, message, status=400, type="invalid_request_error"):
        self.status = status
        self.body = {"error": {"type": type, "code": code, "message": message}}


class Request(NamedTuple):
    operation: str
    parameters: dict
    idempotency_key: str | None


class FakeStripe:
    def __init__(self, contract):
        self.url = None
        #: By id, in the order of their making.
        self.objects = {}
        self.requests = []
        #: Requests that Stripe's description does not allow. Any of them fails the test.
        self.breaches = []
        #: Events that `deliver` has not yet sent. Clear it to lose them.
        self.outbox = []
        #: The platform's available balance, in minor units by currency.
        self.available = defaultdict(int)
        #: Payments in any other currency are converted to this one. None settles each in its own.
        self.settles_in = None
        self.page_items = 100
        #: A test that moves the marketplace's clock puts it here too.
        self.clock = None
        self._contract = contract
        self._operations = {}
        self._answers = {}
        self._faults = defaultdict(list)
        self._numbers = count(1)

    @property
    def settings(self):
        return {
            "stripe_key": KEY,
            "stripe_url": self.url,
            "stripe_webhook_secrets": f"{SECRET}, {CONNECT_SECRET}",
        }

    def now(self):
        return int(self.clock.now().timestamp() if self.clock else time.time())

    def serve(self, operation, answer):
        """`answer(parameters, *ids)`, plain or async, gives the body or raises `Refusal`."""
        self._operations[operation] = answer

    def add(self, kind, prefix, /, **fields):
        made = {"id": f"{prefix}_{next(self._numbers):06d}", "object": kind, "livemode": False}
        made |= {"created": self.now(), "metadata": {}, **fields}
        self.objects[made["id"]] = made
        return made

    def get(self, kind, id):
        if self.objects.get(id, {}).get("object") != kind:
            raise Refusal("resource_missing", f"No such {kind}: '{id}'", 404)
        return self.objects[id]

    def all(self, kind, /, **wanted):
        wanted["object"] = kind
        return [each for each in self.objects.values() if wanted.items() <= each.items()]

    def page(self, kind, parameters, /, **wanted):
        """A v1 list. Each parameter that is not about paging must equal the field of its name."""
        asked = {name: value for name, value in parameters.items() if name != "expand"}
        limit, after = asked.pop("limit", 10), asked.pop("starting_after", None)
        if not 1 <= limit <= 100:
            raise Breach(f"a limit of {limit}")
        bounds = asked.pop("created", {}).items()
        found = [
            each
            for each in reversed(self.all(kind, **asked, **wanted))
            if all(_BOUNDS[name](each["created"], bound) for name, bound in bounds)
        ]
        found = found[[each["id"] for each in found].index(after) + 1 :] if after else found
        data = found[: min(limit, self.page_items)]
        return {"object": "list", "url": "", "data": data, "has_more": len(found) > len(data)}

    def fail(self, operation, *faults):
        """Spoil an operation's next requests, one for each fault. The marketplace tries thrice.

        `429`, `500`, `401`: an answer before anything is done or stored.
        `"500 after"`: it takes effect, and the 500 is stored under the key and replayed.
        `"500 stored"`: the same with no effect.
        `"lost"`: it takes effect and is stored, and the connection drops.
        """
        self._faults[operation].extend(faults)

    def forget_keys(self):
        """As Stripe may after 24 hours."""
        self._answers.clear()

    def sent(self, operation):
        return [request for request in self.requests if request.operation == operation]

    def emit(self, type, about, **fields):
        """Queue a v1 event, with its object as it is now."""
        data = {"object": copy.deepcopy(about)}
        self.outbox.append(event := self.add("event", "evt", type=type, data=data, **fields))
        return event

    def emit_thin(self, type, about):
        related = {"id": about["id"], "type": about["object"], "url": ""}
        self.outbox.append(
            event := self.add("v2.core.event", "evt", type=type, related_object=related)
        )
        return event

    async def post(self, market, event, secret=None):
        secret = secret or (CONNECT_SECRET if "related_object" in event else SECRET)
        body = json.dumps(event).encode()
        headers = {"Stripe-Signature": signature(body, secret)}
        return await market.http.post(WEBHOOK_PATH, content=body, headers=headers)

    async def deliver(self, market, secret=None):
        """Send the queued events in order. Each has been tried once when this returns."""
        while self.outbox:
            response = await self.post(market, self.outbox.pop(0), secret)
            assert response.status_code == 200, response.text

    async def handle(self, http):
        try:
            return await self._respond(http)
        except Breach as breach:
            self.breaches.append(str(breach))
            return web.json_response(Refusal("parameter_unknown", str(breach)).body, status=400)

    async def _respond(self, http):
        request, ids = await self._read(http)
        faults = self._faults[request.operation]
        fault = faults.pop(0) if faults else None
        if http.headers.get("Authorization") != f"Bearer {KEY}":
            said = f"Invalid API Key provided: {http.headers.get('Authorization')}"
            return web.json_response(Refusal(None, said).body, status=401)
        if isinstance(fault, int):
            return web.json_response(Refusal(None, "Not now.", type="api_error").body, status=fault)
        response = await self._once(request, ids, fault)
        if fault == "lost":
            http.transport.abort()
        return response

    async def _read(self, http):
        template, ids = self._contract.match(http.method, http.path)
        query, body = http.rel_url.raw_query_string, await http.text()
        parameters = self._contract.parameters(http.method, template, query, body)
        key = http.headers.get("Idempotency-Key") if http.method == "POST" else None
        request = Request(f"{http.method} {template}", parameters, key)
        if request.operation not in self._operations:
            raise Breach(f"the fake does not serve {request.operation}")
        if len(key or "") > 255 or "X-Stripe-Client-Telemetry" in http.headers:
            raise Breach("an idempotency key that is too long, or telemetry")
        self.requests.append(request)
        return request, ids

    async def _once(self, request, ids, fault):
        key = request.idempotency_key
        if key in self._answers:
            return _replay(*self._answers[key], (request, ids))
        if key:
            self._answers[key] = (request, ids), None
        answer = await self._run(request, ids, fault)
        if key:
            self._answers[key] = (request, ids), answer
        return _response(*answer)

    async def _run(self, request, ids, fault):
        status, body = 200, None
        try:
            if fault != "500 stored":
                body = self._operations[request.operation](copy.deepcopy(request.parameters), *ids)
                body = await body if inspect.isawaitable(body) else body
        except Refusal as refusal:
            status, body = refusal.status, refusal.body
        if fault in ("500 after", "500 stored"):
            status, body = 500, Refusal(None, "Something went wrong.", type="api_error").body
        body = copy.deepcopy(body)
        for path in request.parameters.get("expand", []) if status == 200 else []:
            self._expand(body, path.split("."))
        return status, body

    def _expand(self, node, path):
        if len(path) > 4:
            raise Breach("an expansion more than four levels deep")
        if isinstance(node, list):
            for item in node:
                self._expand(item, path)
        elif node and path:
            if path[0] not in node:
                raise Breach(f"{path[0]} cannot be expanded")
            if isinstance(node[path[0]], str):
                node[path[0]] = copy.deepcopy(self.objects[node[path[0]]])
            self._expand(node[path[0]], path[1:])


def signature(body, secret=SECRET, age_seconds=0):
    stamp = int(time.time()) - age_seconds
    digest = hmac.new(secret.encode(), b"%d.%b" % (stamp, body), "sha256").hexdigest()
    return f"t={stamp},v1={digest}"


def _replay(first, answer, again):
    if first == again and answer:
        return _response(*answer, {"Idempotent-Replayed": "true"})
    said = "This key is in use." if first == again else "This key had other parameters."
    clash = Refusal(None, said, type="idempotency_error")
    return web.json_response(clash.body, status=409 if first == again else 400)


def _response(status, body, headers=None):
    advice = {"Stripe-Should-Retry": "false"} if status == 500 else {}
    return web.json_response(body, status=status, headers=advice | (headers or {}))
