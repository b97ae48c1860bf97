"""Reads a request as Stripe would, and checks it against the description of Stripe's API."""

import json
import re
from functools import cache
from urllib.parse import parse_qsl

import jsonschema_rs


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
            sent = _typed(_nested(body if content else query), schema)
        for error in jsonschema_rs.iter_errors(schema, sent):
            raise Breach(f"{method} {template}: {error.message} at {error.instance_path}")
        return sent


@cache
def contract_in(folder):
    return Contract(json.loads((folder / "stripe/stripe-operations.json").read_text())["paths"])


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
