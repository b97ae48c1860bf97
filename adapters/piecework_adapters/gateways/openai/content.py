"""An answer's text, whole or in pieces as its agent writes one of the outputs."""

from piecework_adapters.gateways.backend import Json
from piecework_adapters.gateways.payloads import as_json
from piecework_schemas.tasks import Event


def content_of(output: Json, text_field: str | None) -> str:
    """The text output where there is one, and otherwise all outputs as JSON."""
    text: str | None = output.get(text_field) if text_field else None
    return as_json(output) if text is None else text


class StreamedContent:
    def __init__(self, text_field: str | None) -> None:
        self._text_field = text_field
        self._field = ""
        self._pieces: list[str] = []
        self._was_reset = False

    @property
    def has_begun(self) -> bool:
        return bool(self._pieces)

    def add(self, event: Event) -> str:
        """The content that an event adds. After a reset there is none until the result."""
        self._was_reset |= event.type == "reset" and self.has_begun
        if self._was_reset or not (event.text and event.field):
            return ""
        if self._text_field not in (None, event.field):
            return ""
        opening = "" if self.has_begun or self._text_field else f'{{{as_json(event.field)}:"'
        self._field = event.field
        self._pieces.append(event.text)
        return opening + self._written(event.text)

    def rest(self, output: Json) -> str | None:
        """The content that is still to be sent. None if the result contradicts what has been."""
        others, text = dict(output), ""
        final, sent = others.pop(self._field, ""), "".join(self._pieces)
        if self._was_reset:
            if not final.startswith(sent):
                return None
            text = self._written(final[len(sent) :])
        if self._text_field:
            return text
        return text + (f'",{as_json(others)[1:]}' if others else '"}')

    def _written(self, text: str) -> str:
        return text if self._text_field else as_json(text)[1:-1]
