"""Two fresh accounts with one of everything, so that odd requests get past the look-ups."""

import json
from typing import Any

import httpx

from benchmarks.bad_requests.mock import ASK, web_api

Json = dict[str, Any]
PARTIES = ("stranger", "customer", "seller", "operator")
CAPABILITY = "text.count_words"
ORDER = {"capability": CAPABILITY, "input": {"text": "one two three"}}


class Stock:
    def __init__(self, http: httpx.Client, operator_key: str, mock: str, number: int) -> None:
        self.mock, self.number = mock, number
        self.seller, self.customer = f"seller{number}", f"customer{number}"
        self.listing, self.proposal = f"{self.seller}/agent", f"proposed_{number}"
        self.keys = {"operator": operator_key}
        #: By the word that stands before them in a path.
        self.names: dict[str, list[str]] = {}
        self._http = http
        self._open_accounts()
        self._sell()
        self._buy()
        self._pay()

    def headers(self, party: str) -> dict[str, str]:
        return {"authorization": f"Bearer {self.keys[party]}"} if party in self.keys else {}

    def post(self, party: str, path: str, body: Json | None = None) -> Json:
        headers = {"prefer": "wait=30", "idempotency-key": f"{self.number}.{len(self.names)}{body}"}
        answer = self._http.post(path, json=body, headers=self.headers(party) | headers)
        if not answer.is_success:
            raise RuntimeError(f"Stocking failed at {path}: {answer.text}")
        made: Json = answer.json()
        return made

    def manifest(self, name: str, **keys: Any) -> Json:
        job = {"id": CAPABILITY, "description": "Counts.", "price": {"base": "0.10"}}
        fields = {"inputs": ["text"], "outputs": ["word_count"]}
        return {
            "name": name,
            "version": "1.0.0",
            "description": "Counts words.",
            "runtime": {"kind": "http", "url": self.mock},
            "capabilities": [job | fields | keys],
        }

    def _keep(self, word: str, party: str, body: Json, path: str = "") -> str:
        made: str = self.post(party, path or f"/v1/{word}", body)["id"]
        self.names.setdefault(word, []).append(made)
        return made

    def _open_accounts(self) -> None:
        for party, name in (("seller", self.seller), ("customer", self.customer)):
            self.keys[party] = self.post("operator", "/v1/accounts", {"name": name})["api_key"]
        credit = {"amount": "1000", "reason": "To try things"}
        self.post("operator", f"/v1/accounts/{self.customer}/credits", credit)
        self.names["accounts"] = [self.seller, self.customer]
        self._keep("keys", "customer", {"name": "spare"})
        self._keep("webhooks", "customer", {"url": self.mock})
        self._keep("files", "customer", {"any": "content"})

    def _sell(self) -> None:
        self.post(
            "seller", "/v1/agents", self.manifest("agent", examples=[{"input": {"text": "a"}}])
        )
        self.post("seller", "/v1/agents", self.manifest("bus") | {"runtime": {"kind": "nats"}})
        described = {"kind": "openapi", "document": json.dumps(web_api(self.mock))}
        keyed = {"credential": "a-credential", "choices": {"visibility": "public"}}
        self.post("seller", "/v1/imports", described | keyed)
        field = {"name": self.proposal, "description": "A text.", "schema": {"type": "string"}}
        self.post("seller", "/v1/fields", field)
        for name in ("Small", "Large"):
            plan = {"agent": "agent", "name": name, "price": "1", "included_calls": 1}
            self._keep("plans", "seller", plan)
        self.names["fields"] = [self.proposal, "text"]
        self.names["capabilities"] = self.names["models"] = [CAPABILITY]

    def _buy(self) -> None:
        order = ORDER | {"agent": self.listing, "conversation": "talk"}
        for text in ("contested", "finished", ASK):
            task = self.post("customer", "/v1/tasks", order | {"input": {"text": text}})
            self.names.setdefault("tasks", []).append(task["id"])
            self.names.setdefault("traces", []).append(task["trace_id"])
        contested = f"/v1/tasks/{self.names['tasks'][0]}"
        self._keep("contests", "customer", {"reason": "Wrong."}, f"{contested}/contest")
        self.post("customer", f"{contested}/rating", {"stars": 1})
        self._keep("quotes", "customer", order)

    def _pay(self) -> None:
        self._keep("subscriptions", "customer", {"plan": self.names["plans"][0]})
        payout = {"amount": "0.05", "reference": "First", "advance": True}
        self._keep("payouts", "operator", payout, f"/v1/accounts/{self.seller}/payouts")
        setup = self._http.get("/v1/payments", headers=self.headers("customer")).json()
        if setup["mode"] != "manual":
            self._keep("topups", "customer", {"amount": "10"})
