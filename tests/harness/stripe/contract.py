"""Reads a request as Stripe would, and checks it against the description of Stripe's API."""

import json
import re
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from types import UnionType
from typing import Literal, Union, get_args, get_origin
from urllib.parse import parse_qsl

import jsonschema_rs
import stripe
from typing_extensions import get_type_hints, is_typeddict

#: Operations that the description lacks. They are checked against the installed package's types.
_FROM_THE_PACKAGE = {
    ("/v1/payment_intents", "post"): "PaymentIntentCreateParams",
    ("/v1/payment_intents", "get"): "PaymentIntentListParams",
    ("/v1/payment_intents/{intent}", "get"): "PaymentIntentRetrieveParams",
    ("/v1/payment_intents/{intent}/confirm", "post"): "PaymentIntentConfirmParams",
    ("/v1/payment_intents/{intent}/cancel", "post"): "PaymentIntentCancelParams",
    ("/v1/account", "get"): "AccountRetrieveCurrentParams",
}
_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean"}


class Breach(Exception):
    """A request that the description does not allow."""


class Contract:
    def __init__(self, paths):
        self._paths = paths

    def match(self, method, path):
        """The operation's path as the description has it, and the ids in this one."""
        for template, operations in self._paths.items():
            found = re.fullmatch(re.sub(r"\{\w+\}", "([^/]+)", template), path)
            if found and method.lower() in operations:
                return template, found.groups()
        raise Breach(f"Stripe has no {method} {path}")

    def parameters(self, method, template, query, body):
        operation = self._paths[template][method.lower()]
        content = operation.get("requestBody", {}).get("content", {})
        schema = next(iter(content.values()))["schema"] if content else _query_schema(operation)
        if "application/json" in content:
            sent = json.loads(body or "{}")
        else:
            sent = _typed(_nested(body if method == "POST" else query), schema)
        for error in jsonschema_rs.iter_errors(schema, sent):
            raise Breach(f"{method} {template}: {error.message} at {error.instance_path}")
        return sent


@cache
def contract_in(folder):
    paths = json.loads((folder / "stripe/stripe-operations.json").read_text())["paths"]
    for (path, method), name in _FROM_THE_PACKAGE.items():
        schema = _schema_of(getattr(import_module("stripe.params"), name))
        content = {"application/x-www-form-urlencoded": {"schema": schema}}
        paths.setdefault(path, {})[method] = {"requestBody": {"content": content}}
    return Contract(paths)


def _schema_of(kind):
    origin, arguments = get_origin(kind), get_args(kind)
    if is_typeddict(kind):
        # The package's types also have a request's options, which are never sent as parameters.
        unimported = {"StripeContext": stripe.StripeContext, "Mapping": Mapping}
        hints = get_type_hints(kind, localns=unimported)
        options = stripe.RequestOptions.__annotations__
        properties = {name: _schema_of(each) for name, each in hints.items() if name not in options}
        return {"type": "object", "properties": properties, "additionalProperties": False}
    if origin in (Union, UnionType):
        return {"anyOf": [_schema_of(each) for each in arguments]}
    if origin is Literal:
        return {"enum": list(arguments)}
    if origin is list:
        return {"type": "array", "items": _schema_of(arguments[0])}
    return {"type": _SCALARS.get(kind, "object")}


def _query_schema(operation):
    named = [each for each in operation["parameters"] if each["in"] == "query"]
    return {
        "type": "object",
        "properties": {each["name"]: each["schema"] for each in named},
        "required": [each["name"] for each in named if each["required"]],
        "additionalProperties": False,
    }


def _nested(form):
    root = {}
    for name, value in parse_qsl(form, keep_blank_values=True):
        *parents, last = re.findall(r"[^\[\]]+", name)
        node = root
        for parent in parents:
            node = node.setdefault(parent, {})
        node[last] = value
    return root


def _typed(value, schema):
    """A form has only strings and brackets. The schema says which are numbers, flags and lists."""
    options = {option.get("type"): option for option in schema.get("anyOf", [schema])}
    if isinstance(value, str):
        if "integer" in options and re.fullmatch(r"-?\d+", value):
            return int(value)
        return value == "true" if "boolean" in options and value in ("true", "false") else value
    if "array" in options and all(key.isdigit() for key in value):
        return [_typed(item, options["array"].get("items", {})) for item in value.values()]
    known = options.get("object", {}).get("properties", {})
    return {key: _typed(item, known.get(key, {})) for key, item in value.items()}
