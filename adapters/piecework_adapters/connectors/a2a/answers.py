"""Reads A2A's JSON wherever its meaning is plain, and raises `ValueError` where it is not.

Servers mix the versions of A2A, write snake case, leave out ids and give timestamps with no zone.
To refuse that would be to refuse work that has been done. Only what is used later is kept.
"""

from base64 import b64decode
from contextlib import suppress
from typing import Any, get_args

from piecework_adapters.connectors.documents import as_dict, as_list
from piecework_adapters.connectors.parts import plain_base64
from piecework_adapters.connectors.tool_lists import Json, text_at
from piecework_adapters.gateways.a2a.protocol import (
    WRAPPED_DATA,
    Artifact,
    ArtifactUpdate,
    Event,
    Message,
    Part,
    State,
    Status,
    StatusUpdate,
    Task,
)

_STATES: dict[str, State] = {state.replace("-", ""): state for state in get_args(State)}
_STATES["cancelled"] = "canceled"
#: The keys under which version 1.0 has each kind of result.
_KINDS = ("task", "message", "statusUpdate", "artifactUpdate")


def event_in(written: Any, *, is_older_rest: bool = False) -> Event | None:
    """None if it is not A2A at all. HTTP+JSON in 0.3 wraps data and bytes once more."""
    result, reader = camel_keys(written), _Reader(is_older_rest)
    key = next((key for key in _KINDS if isinstance(result.get(key), dict)), None)
    if key and "status" not in result:
        result = camel_keys(result[key])
    elif not (key := _kind_of(result)):
        return None
    if key == "task":
        return reader.task(result)
    return reader.message(result) if key == "message" else reader.update(result)


class _Reader:
    def __init__(self, is_older_rest: bool) -> None:
        self._is_older_rest = is_older_rest

    def task(self, task: Json) -> Task:
        if "status" not in task:
            raise ValueError("a task has no status")
        history = as_list(task.get("history"))
        return Task(
            id=text_at(task, "id", "taskId"),
            context_id=text_at(task, "contextId", "sessionId"),
            status=self._status(task["status"]),
            artifacts=[self._artifact(each) for each in as_list(task.get("artifacts"))],
            latest=self.message(camel_keys(history[-1])) if history else None,
        )

    def update(self, update: Json) -> StatusUpdate | ArtifactUpdate:
        task_id, context_id = text_at(update, "taskId", "id"), text_at(update, "contextId")
        if "artifact" not in update:
            status = self._status(update.get("status"))
            return StatusUpdate(task_id=task_id, context_id=context_id, status=status)
        return ArtifactUpdate(
            task_id=task_id,
            context_id=context_id,
            artifact=self._artifact(update["artifact"]),
            append=update.get("append") is True,
            last_chunk=update.get("lastChunk") is True,
        )

    def message(self, message: Json) -> Message:
        return Message(
            parts=self._parts(message),
            context_id=text_at(message, "contextId"),
            role="user" if "user" in text_at(message, "role").lower() else "agent",
            metadata=as_dict(message.get("metadata")),
        )

    def _status(self, written: Any) -> Status:
        status = camel_keys(written) or {"state": written}
        spelling = "".join(filter(str.isalpha, text_at(status, "state").lower()))
        state = _STATES.get(spelling.removeprefix("taskstate"), "working")
        if not (message := status.get("message")):
            return Status(state)
        return Status(
            state, self.message(camel_keys(message) or {"parts": [{"text": str(message)}]})
        )

    def _artifact(self, written: Any) -> Artifact:
        artifact = camel_keys(written)
        return Artifact(
            parts=self._parts(artifact),
            artifact_id=text_at(artifact, "artifactId", "id", "index"),
            metadata=as_dict(artifact.get("metadata")),
        )

    def _parts(self, holder: Json) -> list[Part]:
        written = as_list(holder.get("parts") or holder.get("content"))
        parts = [part_in(each) or Part(text="") for each in written]
        for part in parts:
            if self._is_older_rest and isinstance(part.data, dict):
                part.data = part.data.get("data", {})
            if self._is_older_rest and part.raw:
                with suppress(ValueError):
                    part.raw = b64decode(part.raw, validate=True)
            if part.metadata.get(WRAPPED_DATA) and isinstance(part.data, dict):
                part.data = part.data.get("value")
        return parts


def part_in(written: Any) -> Part | None:
    """None if it has no content."""
    part = camel_keys(written)
    metadata = as_dict(part.get("metadata"))
    if part.get("thought") is True:
        metadata = metadata | {"thought": True}
    if file := _file(camel_keys(part.get("file")) or part, metadata):
        return file
    media_type = text_at(part, "mediaType")
    if "data" in part:
        return Part(data=part["data"], media_type=media_type, metadata=metadata)
    if not isinstance(text := part.get("text"), str | None):
        raise ValueError("a part's text is not a string")
    return None if text is None else Part(text=text, media_type=media_type, metadata=metadata)


def _file(file: Json, metadata: Json) -> Part | None:
    content = text_at(file, "raw", "bytes", "fileWithBytes")
    url = text_at(file, "url", "uri", "fileWithUri")
    if not (content or url or file.keys() & {"raw", "bytes"}):
        return None
    is_linked = url and not content
    return Part(
        url=url if is_linked else None,
        raw=None if is_linked else b64decode(plain_base64(content), validate=True),
        filename=text_at(file, "filename", "name"),
        media_type=text_at(file, "mediaType", "mimeType"),
        metadata=metadata,
    )


def _kind_of(result: Json) -> str | None:
    """What a result is that has no key to say so."""
    if "artifact" in result:
        return "artifactUpdate"
    if "status" in result:
        is_update = "id" not in result or result.get("kind") == "status-update"
        return "statusUpdate" if is_update else "task"
    return "message" if "parts" in result else None


def camel_keys(value: Any) -> Json:
    """An object of the protocol's own, with its keys in camel case and without its nulls."""
    return {
        _camel(key) if "_" in key else key: held
        for key, held in as_dict(value).items()
        if held is not None
    }


def _camel(key: str) -> str:
    first, *rest = key.split("_")
    return first + "".join(map(str.capitalize, rest))
