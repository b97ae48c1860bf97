"""Good bodies, by operation, with as many of their keys as go together."""

import json

from benchmarks.bad_requests.mock import web_api
from benchmarks.bad_requests.stock import CAPABILITY, ORDER, Json, Stock

_REASON = {"reason": "A reason"}
_CHECKS = {"word_count": {"min": 0, "max": 9, "excludes": ["x"]}}
_SCHEMA = {
    "type": "object",
    "properties": {"a": {"type": "string", "pattern": "^a", "enum": ["a"], "maxLength": 5}},
    "required": ["a"],
    "additionalProperties": {"anyOf": [{"$ref": "#/$defs/b"}, {"multipleOf": 2, "minimum": 0}]},
    "$defs": {"b": {"type": "array", "items": {"format": "date"}, "uniqueItems": True}},
}


def bodies(stock: Stock, fresh: str) -> dict[str, list[Json]]:
    """`fresh` is a name that nothing has yet."""
    return _buying(stock) | _selling(stock, fresh) | _money(stock, fresh) | _doors()


def _buying(stock: Stock) -> dict[str, list[Json]]:
    pinned = ORDER | {"agent": stock.listing, "version": "1.0.0", "conversation": "talk"}
    wishes = {"prefer": {"speed": 1, "cost": 2}, "allow": [stock.seller], "deny": ["a/b"]}
    bounds = {"max_price": "1", "max_latency_seconds": 60, "min_quality": 0, "deadline_seconds": 9}
    first = {"id": "a", "capability": CAPABILITY, "input": {"text": "a"}, "checks": _CHECKS}
    when = {"field": "a.word_count", "equals": 3, "min": 1}
    second = {"capability": CAPABILITY, "bind": {"text": "input.text"}, "when": when}
    case = {"name": "a", "input": {"text": "a"}, "output": {"word_count": 1}, "checks": _CHECKS}
    orders: list[Json] = [
        pinned | {"checks": _CHECKS, "facts": ["a"], "on_failure": "rollback"},
        {"want": ["word_count"], "input": {"text": "a"}} | wishes | bounds,
        {"workflow": [first, second | {"depends_on": ["a"]}], "input": {"text": "b"}} | wishes,
        {"goal": "Count the words", "input": {"text": "a"}, "max_price": "1"} | wishes,
    ]
    return {
        "create_task": [*orders, {"quote": stock.names["quotes"][0]}],
        "create_quote": orders,
        "reply_to_task": [{"message": "Yes", "input": {"text": "a"}}],
        "add_case": [case],
        "add_cases": [{"cases": [case]}],
        "estimate_comparison": [{"allow": [stock.seller], "deny": ["a/b"]}],
        "begin_comparison": [{"max_price": "1", "deny": ["a/b"]}],
        "rate_task": [{"stars": 5}],
        "recall_notes": [{"query": "a", "limit": 1}],
        "create_webhook": [{"url": stock.mock, "events": ["task.completed"]}],
        "create_key": [
            {"name": "a", "scopes": ["buy"], "budget": {"amount": "1", "period": "day"}}
        ],
        "change_own_account": [{"time_zone": "Europe/Paris", "low_balance": "1"}],
        "create_sign_in_link": [{"account": stock.customer}],
        "set_sign_up": [{"open": True}],
    }


def _selling(stock: Stock, fresh: str) -> dict[str, list[Json]]:
    meters = {"tokens": {"price": "0.1", "per": 10, "included": 1, "cap": 20}}
    price = {"base": "0.1", "per_second": "0.01", "included_seconds": 1, "meters": meters}
    example = {"input": {"text": "a"}, "output": {"word_count": 3}, "checks": _CHECKS}
    terms = {"price": price, "timeout_seconds": 5, "max_tool_calls": 1, "hire_budget": "1"}
    rich = stock.manifest(fresh, examples=[example], mapping={"text": "a.b"}, **terms)
    field = {"name": fresh, "description": "A thing.", "schema": _SCHEMA, "aliases": [f"{fresh}_a"]}
    choices = {"name": fresh, "price": "1", "only": ["c*"], "fields": {"text": "text"}}
    source = {"kind": "openapi", "url": stock.mock, "choices": choices}
    contract = {"inputs": ["text"], "outputs": ["word_count"], "reserved_for": None}
    return {
        "sign_up": [{"name": fresh}],
        "create_account": [{"name": fresh, "admitted": False}],
        "publish_agent": [rich, rich | {"visibility": "private", "shared_with": [stock.customer]}],
        "issue_credentials": [{"version": "1.0.0"}],
        "run_trial": [{"capability": CAPABILITY, "with_effects": True}],
        "propose_field": [field, field | {"schema": {"type": "number"}, "unit": "kg"}],
        "import_dictionary": [{"fields": [field]}],
        "approve_fields": [{"names": [stock.proposal]}],
        "amend_field": [{"description": "A text.", "aliases": [fresh]}],
        **{
            name: [{"replaced_by": "text"} | _REASON] for name in ("merge_field", "deprecate_field")
        },
        **{name: [_REASON] for name in ("reject_field", "suspend_account", "suspend_agent")},
        "set_contract": [contract],
        "set_upstream_credential": [{"credential": "a-credential"}],
        "import_agent": [
            source | {"document": json.dumps(web_api(stock.mock)), "file_name": "a.json"},
            source | {"source_url": stock.mock, "credential": "a-credential", "dry_run": True},
        ],
    }


def _money(stock: Stock, fresh: str) -> dict[str, list[Json]]:
    amount = {"amount": "0.01"}
    return {
        **{name: [amount | _REASON] for name in ("grant_credit", "refund_task", "uphold_contest")},
        **{name: [_REASON] for name in ("contest_task", "reject_contest")},
        "take_back_credit": [amount | _REASON],
        "change_settings": [{"payout_minimum": "10", "take_percent": "15"} | _REASON],
        "confirm_payouts": [{"leave_out": ["Wire 1"]}],
        "confirm_keys": [{"revoke": ["key_1"], "clear_passwords": [fresh]}],
        "set_take_rate": [{"take_percent": "10"}],
        "create_topup": [{"amount": "10"}],
        "refund_topup": [amount],
        "create_onboarding_link": [
            {"email": "a@b.test", "country": "US", "return_url": stock.mock}
        ],
        "run_payouts": [{"accounts": [stock.seller], "dry_run": True}],
        "record_payout": [amount | {"reference": fresh, "advance": True}],
        "record_payout_return": [amount | _REASON],
        "create_plan": [{"agent": "agent", "name": fresh, "price": "1", "included_calls": 5}],
        "create_subscription": [{"plan": stock.names["plans"][0]}],
        "change_subscription": [{"plan": stock.names["plans"][1]}],
    }


def _doors() -> dict[str, list[Json]]:
    tool = {"name": "text_count_words", "arguments": {"text": "a"}, "_meta": {"progressToken": 1}}
    client = {"name": "a", "version": "1"}
    greeting = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
    parts = [{"kind": "text", "text": "a"}, {"kind": "data", "data": {"text": "a"}}]
    message = {"messageId": "1", "contextId": "a", "role": "user", "metadata": {"a": 1}}
    older = {"message": message | {"parts": parts[1:]}, "configuration": {"blocking": True}}
    newer = {"message": message | {"role": "ROLE_USER", "parts": [{"text": "a"}]}}
    file = {"type": "file", "file": {"filename": "a", "file_data": "data:text/plain;base64,YQ=="}}
    chat = {"model": CAPABILITY, "messages": [{"role": "user", "content": "a b"}]}
    return {
        "serve_mcp": [
            _rpc("initialize", greeting),
            _rpc("tools/list", {"cursor": "a"}),
            _rpc("tools/call", tool),
            _rpc("tools/call", {"name": "Piecework_search", "arguments": {"query": "words"}}),
            _rpc("tools/call", {"name": "Piecework_run", "arguments": ORDER | {"max_price": "1"}}),
        ],
        "serve_a2a": [
            *(_rpc(method, older) for method in ("message/send", "message/stream")),
            _rpc("message/send", {"message": message | {"parts": parts[:1], "taskId": "a"}}),
            *(_rpc(method, newer) for method in ("SendMessage", "SendStreamingMessage")),
            _rpc(
                "ListTasks", {"pageSize": 2, "pageToken": "", "contextId": "a", "historyLength": 1}
            ),
            *(_rpc(method, {"id": "a"}) for method in ("GetTask", "CancelTask", "tasks/get")),
        ],
        "complete_chat": [
            chat | {"n": 1, "response_format": {"type": "json_object"}, "input": {}},
            chat | {"stream": True, "stream_options": {"include_usage": True}},
            chat
            | {"messages": [{"role": "user", "content": [{"type": "text", "text": "a"}, file]}]},
        ],
    }


def _rpc(method: str, params: Json) -> Json:
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
