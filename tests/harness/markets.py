"""A marketplace as its users reach it: over HTTP, with a key."""

import httpx

OPERATOR_KEY = "an-operator-key-for-tests-only"

#: Settings that bring the waits of recovery down from tens of seconds.
FAST_TIMERS = {
    "heartbeat_seconds": 0.3,
    "silence_seconds": 2,
    "lease_seconds": 2,
    "capacity_wait_seconds": 3,
    "drain_seconds": 0.2,
}


def capability(id="text.count_words", price="0.10", **keys):
    return {
        "id": id,
        "description": "Does a job for a test.",
        "inputs": ["text"],
        "outputs": ["word_count"],
        "price": price if isinstance(price, dict) else {"base": price},
        **keys,
    }


def manifest(*capabilities, name="agent", version="1.0.0", **keys):
    return {
        "name": name,
        "version": version,
        "description": "An agent for a test.",
        "capabilities": list(capabilities or [capability()]),
        **keys,
    }


class Party:
    """An account's key. `get`, `post` and `delete` give responses; the rest insist on success."""

    def __init__(self, market, name, key):
        self.market, self.name, self.key = market, name, key

    def at(self, market):
        """The same key, at another process of the marketplace."""
        return Party(market, self.name, self.key)

    async def request(self, method, path, headers=None, **options):
        keyed = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        headers = keyed | (headers or {})
        return await self.market.http.request(method, path, headers=headers, **options)

    async def get(self, path, **options):
        return await self.request("GET", path, **options)

    async def post(self, path, json=None, **options):
        return await self.request("POST", path, json=json, **options)

    async def delete(self, path):
        return await self.request("DELETE", path)

    async def read(self, path, **options):
        return _json(await self.get(path, **options))

    async def send(self, path, json=None, **options):
        return _json(await self.post(path, json, **options))

    async def balance(self):
        return await self.read("/v1/balance")

    async def order(self, wait=30, key=None, **request):
        """Post a task. By default it counts the words of a text."""
        if not request.keys() & {"capability", "want", "workflow", "goal", "quote"}:
            request["capability"] = "text.count_words"
        if "quote" not in request:
            request.setdefault("input", {"text": "one two three"})
        headers = {"Prefer": f"wait={wait}"} if wait else {}
        headers |= {"Idempotency-Key": key} if key else {}
        return await self.post("/v1/tasks", request, headers=headers)

    async def task(self, **request):
        return _json(await self.order(**request))

    async def wait_for(self, task):
        return await self.read(f"/v1/tasks/{task['id']}", headers={"Prefer": "wait=60"})

    async def sell(self, answer, *more, name="agent", version="1.0.0", **keys):
        """Publish an HTTP agent with the capability that `keys` describe, and any `more`."""
        endpoint = self.market.host(answer)
        runtime = {"kind": "http", "url": endpoint.url}
        published = manifest(capability(**keys), *more, name=name, version=version, runtime=runtime)
        endpoint.listing = await self.send("/v1/agents", published)
        return endpoint

    async def new_key(self, **request):
        key = await self.send("/v1/keys", {"name": "another", **request})
        party = Party(self.market, self.name, key["api_key"])
        party.key_id = key["id"]
        return party


class Market:
    """One server process. `host` makes scripted endpoints, and `inner` is an in-process server."""

    def __init__(self, url, host, inner=None):
        self.url, self.host, self.inner = url, host, inner
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=20)
        self.http = httpx.AsyncClient(
            base_url=url, timeout=90, limits=limits, verify=False, trust_env=False
        )
        self.operator = Party(self, "operator", OPERATOR_KEY)
        self.stranger = Party(self, None, None)

    async def account(self, name, credit=None):
        account = await self.operator.send("/v1/accounts", {"name": name})
        if credit:
            grant = {"amount": credit, "reason": "For a test"}
            await self.operator.send(f"/v1/accounts/{name}/credits", grant)
        return Party(self, name, account["api_key"])

    async def audit(self):
        return await self.operator.read("/v1/audit")

    async def is_healthy(self):
        try:
            return (await self.http.get("/health")).status_code == 200
        except httpx.TransportError:
            return False


def _json(response):
    assert response.is_success, f"{response.status_code} {response.text}"
    return response.json()
