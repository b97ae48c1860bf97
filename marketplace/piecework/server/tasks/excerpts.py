"""Fields of any size as text of a bounded one."""

from piecework.server.tasks.executor.findings import printable
from piecework.server.tasks.state import Fields
from piecework_schemas import wire

GAP = " [...] "


def excerpts(fields: Fields, most_chars: int) -> dict[str, str]:
    """Short values stay whole, and long ones share the rest, so that none crowds out another."""
    texts = {name: _text(value) for name, value in fields.items()}
    for done, name in enumerate(sorted(texts, key=lambda name: len(texts[name]))):
        texts[name] = excerpt(texts[name], most_chars // (len(texts) - done))
        most_chars -= len(texts[name])
    return texts


def excerpt(text: str, most_chars: int) -> str:
    """The beginning and the end, as that is where a text shows that it was broken off."""
    if len(text) > most_chars:
        tail = most_chars // 4
        text = text[: max(0, most_chars - tail - len(GAP))] + GAP + text[len(text) - tail :]
    return printable(text, most_chars)


def _text(value: object) -> str:
    return value if isinstance(value, str) else wire.encode(value).decode()
