"""Types YAML's unquoted values by a JSON Schema: `1.10` is a text where a string is wanted."""

from typing import Any

from piecework_schemas.documents.tree import Node, children, number_in, plain

BOOLEAN_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
#: The keywords of a schema that hold one of its values, and those that hold a list of them.
_VALUE_KEYWORDS = ("const", "default", "example")
_LIST_KEYWORDS = ("enum", "examples")
_KEYWORDS = (*_VALUE_KEYWORDS, *_LIST_KEYWORDS)


def branches(schema: object) -> list[dict[str, Any]]:
    """A schema, and then those that it combines."""
    if not isinstance(schema, dict):
        return []
    lists = (schema.get(key) for key in ("anyOf", "oneOf", "allOf"))
    combined = (each for listed in lists if isinstance(listed, list) for each in listed)
    return [schema, *(each for each in combined if isinstance(each, dict))]


def types_of(schema: object) -> set[str]:
    """The JSON types that a schema names, as far as it does."""
    if not isinstance(schema, dict):
        return set()
    if declared := schema.get("type"):
        return set(map(str, declared)) if isinstance(declared, list) else {str(declared)}
    choices = schema.get("enum", [schema.get("const")])
    if isinstance(choices, list) and any(isinstance(choice, str) for choice in choices):
        return {"string"}
    return {kind for branch in branches(schema)[1:] for kind in types_of(branch)}


def is_ambiguous(node: Node) -> bool:
    """Whether it holds an unquoted YAML value that could be a text, or a number or a boolean."""
    if node.spelling and not node.is_typed:
        return node.spelling.lower() in BOOLEAN_WORDS or number_in(node.spelling) is not None
    return any(is_ambiguous(child) for _, child in children(node))


def typed_by(schema: object, node: Node) -> Node:
    """A copy of the node, with each ambiguous value read as the type that the schema wants."""
    if not isinstance(schema, dict):
        return node
    if isinstance(node.value, dict):
        entries = {key: typed_by(member_of(schema, key), it) for key, it in node.value.items()}
        return Node(entries, node.line)
    if isinstance(node.value, list):
        items = [typed_by(member_of(schema, index), it) for index, it in enumerate(node.value)]
        return Node(items, node.line)
    return Node(_scalar(schema, node), node.line, node.spelling) if is_ambiguous(node) else node


def with_typed_values(entries: dict[str, Node]) -> dict[str, Node]:
    """If an object is a schema, its `enum`, `default` and the like are read by its own type."""
    if entries.keys().isdisjoint(_KEYWORDS):
        return entries
    keywords = [key for key in _KEYWORDS if _is_flat(entries.get(key))]
    if not any(is_ambiguous(entries[key]) for key in keywords):
        return entries
    if "type" not in entries:
        return _with_codes_as_text(entries)
    items = entries["items"].value if "items" in entries else None
    schema = {"type": _type_in(entries), "items": {"type": _type_in(items)}}
    return entries | {
        key: typed_by({"items": schema} if key in _LIST_KEYWORDS else schema, entries[key])
        for key in keywords
    }


def _is_flat(node: Node | None) -> bool:
    """A scalar or a list of them. Going deeper at every level would take quadratic time."""
    if node is None or isinstance(node.value, dict):
        return False
    return not any(isinstance(child.value, list | dict) for _, child in children(node))


def _type_in(entries: object) -> Any:
    declared = entries.get("type") if isinstance(entries, dict) else None
    # JSON Schema has seven types, and this is asked once for each value of a list.
    is_usable = declared and _is_flat(declared) and len([*children(declared)]) <= 7
    return plain(declared) if declared and is_usable else None


def _with_codes_as_text(entries: dict[str, Node]) -> dict[str, Node]:
    """With no type, `enum: [01, 02, 10]` is still three codes, and not two and a number."""
    choices = entries.get("enum")
    if (
        choices
        and _is_flat(choices)
        and any(
            isinstance(it.value, str) and number_in(it.spelling or "") is not None
            for _, it in children(choices)
        )
    ):
        return entries | {"enum": typed_by({"items": {"type": "string"}}, choices)}
    return entries


def _scalar(schema: dict[str, Any], node: Node) -> Any:
    types, text = types_of(schema), node.spelling or ""
    choices = schema.get("enum", [schema.get("const")])
    if "type" not in schema and isinstance(choices, list) and node.value in choices:
        return node.value
    if isinstance(node.value, str) and "string" in types:
        return node.value
    if "boolean" in types and text.lower() in BOOLEAN_WORDS:
        return BOOLEAN_WORDS[text.lower()]
    if types & {"integer", "number"} and (number := number_in(text)) is not None:
        return number
    return text if "string" in types else node.value


def member_of(schema: dict[str, Any], key: str | int) -> object:
    """The schema of an object's property or of a list's item, if just one branch has it."""
    found = [inner for each in branches(schema) if (inner := _own_member(each, key))]
    return found[0] if len(found) == 1 else None


def _own_member(schema: dict[str, Any], key: str | int) -> object:
    if isinstance(key, int):
        first = schema.get("prefixItems")
        return first[key] if isinstance(first, list) and key < len(first) else schema.get("items")
    named = schema.get("properties")
    is_named = isinstance(named, dict) and key in named
    return schema["properties"][key] if is_named else schema.get("additionalProperties")
