"""Converts a document's tree to a struct, coercing each value to the type of its field."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, Union, get_args, get_origin

from msgspec import Meta, Struct, UnsetType, structs

from piecework_schemas import wire
from piecework_schemas.documents.schema_coercion import BOOLEAN_WORDS, is_ambiguous, typed_by
from piecework_schemas.documents.tree import DocumentFault, Node, Path, children, number_in, plain
from piecework_schemas.errors import InvalidRequest, choose_one_of, did_you_mean, quoted
from piecework_schemas.money import Money
from piecework_schemas.names import Fact, FieldName, Slug, Version
from piecework_schemas.prices import Price
from piecework_schemas.requests import Fields
from piecework_schemas.workflows import ITEM, Condition

T = TypeVar("T")

#: Finds the JSON Schema of the dictionary's field with this name, or None.
FieldSchemas = Callable[[str], object]
#: Finds the JSON Schemas of the own fields of the capability with this id, by name.
OwnSchemas = Callable[[str], Mapping[str, object]]

#: A list of these may be written as its only item. None can hold a comma or a space.
_NAMES = (FieldName, Fact, Slug)


class _Slot(NamedTuple):
    """A node, the type that is wanted of it, and its place."""

    node: Node
    kind: Any
    path: Path
    schemas: FieldSchemas
    own: OwnSchemas

    def within(self, key: str | int, node: Node, kind: Any) -> "_Slot":
        return _Slot(_in_long_form(node, kind), kind, (*self.path, key), self.schemas, self.own)


def build(
    root: Node, kind: type[T], schemas: FieldSchemas | None = None, own: OwnSchemas | None = None
) -> T:
    """Raises DocumentFault."""
    slot = _Slot(root, kind, (), cache(schemas or {}.get), cache(own or (lambda _: {})))
    try:
        return wire.convert(_plain(slot), kind)
    except InvalidRequest as fault:
        raise _innermost(slot, fault.detail) from None


def _in_long_form(node: Node, kind: Any) -> Node:
    """`price: 0.10` is a base fee alone, and `outputs: summary` is a list of one."""
    if node.value is None or isinstance(node.value, list | dict):
        return node
    if kind is Price:
        return Node({"base": node}, node.line)
    is_list = any(
        get_origin(each) is tuple and get_args(each)[0] in _NAMES for each in _choices(kind)
    )
    return Node([node], node.line) if is_list else node


def _innermost(slot: _Slot, cause: str) -> DocumentFault:
    """The error for the deepest value that is invalid by itself."""
    key_kind = _key_kind(slot)
    for inner in _slots_within(slot):
        try:
            if key_kind:
                wire.convert(inner.path[-1], key_kind)
            wire.convert(_plain(inner), inner.kind)
        except InvalidRequest as fault:
            return _innermost(inner, fault.detail)
    if slot.node.value is None:
        cause = "this is empty, but needs a value."
    hint = _choices_hint(slot)
    return DocumentFault(slot.node.line, slot.path, cause.removesuffix(hint) + hint)


def _choices_hint(slot: _Slot) -> str:
    """A sentence that lists the allowed words, if only some are allowed."""
    if isinstance(slot.node.value, dict) and _container(slot) is Any:
        structs_allowed = filter(_is_struct, _choices(slot.kind))
        words = [struct.__struct_config__.tag for struct in structs_allowed]
    else:
        words = _words(slot.kind)
    return choose_one_of(map(str, words))


def _words(kind: Any) -> list[Any]:
    """The values of the `Literal` that a type is or allows."""
    literals = (each for each in (kind, *get_args(kind)) if get_origin(each) is Literal)
    return [word for literal in literals for word in get_args(literal)]


def _is_word(value: object, word: object) -> bool:
    """Case does not matter where only some words may stand: `HTTP` is `http`."""
    return isinstance(value, str) and value.lower() == str(word).lower()


def _plain(slot: _Slot) -> Any:
    if isinstance(slot.node.value, dict):
        return {inner.path[-1]: _plain(inner) for inner in _slots_within(slot)}
    if isinstance(slot.node.value, list):
        return [_plain(inner) for inner in _slots_within(slot)]
    if isinstance(slot.node.value, str) and "\x00" in slot.node.value:
        raise DocumentFault(slot.node.line, slot.path, "a text cannot hold the character U+0000.")
    return _scalar(slot)


def _scalar(slot: _Slot) -> Any:
    node, choices = slot.node, _choices(slot.kind)
    if node.value is None or Any in choices:
        return node.value
    text = node.spelling or node.value
    if word := next((word for word in _words(slot.kind) if _is_word(node.value, word)), None):
        return word
    if Money in choices or (str in choices and _may_be_text(slot)):
        return text
    if bool in choices:
        return BOOLEAN_WORDS.get(text.lower(), node.value)
    if (int in choices or float in choices) and (number := number_in(text.strip())) is not None:
        return int(number) if float not in choices and number == int(number) else number
    return node.value


def _may_be_text(slot: _Slot) -> bool:
    """In JSON and TOML, text has quotes. Only a version may be written as a number."""
    if not slot.node.is_typed:
        return True
    return Version in (slot.kind, *get_args(slot.kind)) and not isinstance(slot.node.value, bool)


def _slots_within(slot: _Slot) -> Iterator[_Slot]:
    container = _container(slot)
    if _is_struct(container):
        yield from _struct_slots(slot, container)
        return
    arguments = [argument for argument in get_args(container) if argument is not ...]
    for key, node in children(slot.node):
        yield slot.within(key, node, arguments[-1] if arguments else Any)


def _struct_slots(slot: _Slot, struct: Any) -> Iterator[_Slot]:
    fields, config = _fields(struct), struct.__struct_config__
    slot = _with_own_fields(slot)
    for key, node in slot.node.value.items():
        if key == config.tag_field:
            yield slot.within(key, Node(config.tag, node.line), str)
        elif key in fields and not _means_default(node, fields[key]):
            kind = fields[key].type
            if struct is Condition and key == "equals":
                node = _as_value_of(_compared_field(slot.node), node, slot.schemas)
            elif isinstance(node.value, dict) and _holds_fields(kind):
                values = {k: _as_value_of(k, v, slot.schemas) for k, v in node.value.items()}
                node = Node(values, node.line)
            yield slot.within(key, node, kind)
        elif key not in fields and config.forbid_unknown_fields:
            cause = f"{quoted(key)} is not a known key.{did_you_mean(key.strip(), fields)}"
            raise DocumentFault(node.line, slot.path, cause)


def _with_own_fields(slot: _Slot) -> _Slot:
    """Within a manifest its `fields` come first, and within a step or a task its capability's."""
    entries, outer = slot.node.value, slot.schemas
    if (listed := entries.get("fields")) and isinstance(listed.value, list):
        items = (each.value for each in listed.value if isinstance(each.value, dict))
        nodes = {str(it["name"].value): it["schema"] for it in items if {"name", "schema"} <= {*it}}
        return slot._replace(
            schemas=cache(lambda name: plain(nodes[name]) if name in nodes else outer(name))
        )
    if (id := entries.get("capability")) and isinstance(id.value, str):
        return slot._replace(schemas=lambda name: slot.own(id.value).get(name) or outer(name))
    return slot


def _holds_fields(kind: Any) -> bool:
    """Whether it is an input or an output: values by the names of the dictionary's fields."""
    return kind == Fields or dict[FieldName, Any] in _choices(kind)


def _as_value_of(field: str, node: Node, schemas: FieldSchemas) -> Node:
    """The schema is looked up only where it matters, as that may take a request."""
    return typed_by(schemas(field), node) if field and is_ambiguous(node) else node


def _compared_field(condition: Node) -> str:
    """The dictionary's field that `input.FIELD` or `STEP.FIELD` names. An item is none."""
    reference = condition.value.get("field")
    origin, _, field = str(reference.value if reference else "").partition(".")
    return "" if origin == ITEM else field


def _means_default(node: Node, field: structs.FieldInfo) -> bool:
    """An empty key means the default. So does null, unless the field accepts any value."""
    if node.value is not None or field.required:
        return False
    return node.spelling == "" or Any not in _choices(field.type)


def _container(slot: _Slot) -> Any:
    """Of the types that the slot allows, the one that has its node's shape."""
    value = slot.node.value
    for choice in _choices(slot.kind):
        if isinstance(value, list) and get_origin(choice) in (list, tuple, set, frozenset):
            return choice
        if isinstance(value, dict) and (get_origin(choice) is dict or _fits(value, choice)):
            return choice
    return Any


def _key_kind(slot: _Slot) -> Any:
    container = _container(slot)
    return get_args(container)[0] if get_origin(container) is dict else None


def _fits(entries: dict[str, Node], kind: Any) -> bool:
    if not _is_struct(kind):
        return False
    config = kind.__struct_config__
    tag = entries.get(config.tag_field)
    return config.tag is None or (tag is not None and _is_word(tag.value, config.tag))


def _is_struct(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Struct)


@cache
def _fields(struct: Any) -> dict[str, structs.FieldInfo]:
    return {
        field.encode_name: structs.replace(field, type=_without_description(field.type))
        for field in structs.fields(struct)
    }


def _without_description(kind: Any) -> Any:
    """A field's type as it would be with no description, so that it equals `Price` or `Fields`."""
    if get_origin(kind) is not Annotated:
        return kind
    bare, *metadata = get_args(kind)
    constraints = [each for each in metadata if each != Meta(description=each.description)]
    return Annotated[bare, *constraints] if constraints else bare


@cache
def _choices(kind: Any) -> tuple[Any, ...]:
    """The bare types that an annotation allows."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return _choices(arguments[0])
    if origin in (Union, UnionType):
        return tuple(choice for argument in arguments for choice in _choices(argument))
    if origin is Literal:
        return tuple(map(type, arguments))
    return () if kind in (NoneType, UnsetType) else (kind,)
