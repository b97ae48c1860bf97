"""A foreign agent's description, as people save it."""

from typing import Any

from piecework_schemas import limits
from piecework_schemas.document_trees import DocumentFault, Node, PastLimit, Rules, plain
from piecework_schemas.documents import text_of, tree_of
from piecework_schemas.errors import InvalidRequest, TooLarge

_RULES = Rules(limits.SOURCE_BYTES, limits.SOURCE_VALUES, limits.SOURCE_DEPTH, is_foreign=True)
#: The keys on the way to an agent's version, in all kinds of description.
_VERSIONED = ("info", "server", "serverInfo", "data", "actorDefinition")


def parse(content: bytes) -> Any:
    """Dicts with text keys, lists and JSON's scalars."""
    if len(content) > limits.SOURCE_BYTES:
        raise TooLarge(f"A description to import may have {limits.SOURCE_BYTES:,} bytes at most.")
    # Counted first, since reading so many would take seconds.
    if content.count(b",") > limits.SOURCE_VALUES:
        raise TooLarge(f"A description to import may hold {limits.SOURCE_VALUES:,} values at most.")
    try:
        root = tree_of(text_of(content), _RULES)
    except DocumentFault as fault:
        raise (TooLarge if isinstance(fault, PastLimit) else InvalidRequest)(str(fault)) from None
    _spell_versions(root)
    return plain(root)


def _spell_versions(node: Node) -> None:
    """As a number, the version 1.10 would be 1.1."""
    for key, child in node.value.items() if isinstance(node.value, dict) else ():
        if key == "version" and type(child.value) in (int, float):
            child.value = child.spelling
        elif key in _VERSIONED:
            _spell_versions(child)
