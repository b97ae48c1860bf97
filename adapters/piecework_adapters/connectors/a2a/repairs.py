"""Rewrites an agent's answer, where its meaning is plain, into the form that the SDK accepts.

Servers mix the versions of A2A, write snake case, leave out ids and give timestamps with no zone.
The SDK would refuse the whole answer, after the work is done. Only what is read later is kept.
"""

from collections.abc import AsyncIterable, AsyncIterator
from typing import Any

import msgspec

from piecework_adapters.connectors.documents import as_dict, as_list
from piecework_adapters.connectors.parts import plain_base64
from piecework_adapters.connectors.tool_lists import Json, text_at

_STATES = ("submitted", "working", "completed", "canceled", "failed", "rejected")
_STATES_BY_SPELLING = {state: state for state in _STATES} | {
    "cancelled": "canceled",
    "inputrequired": "input-required",
    "authrequired": "auth-required",
}
#: Each kind of result by its key in version 1.0, with its `kind` in 0.3.
_KINDS = {
    "task": "task",
    "message": "message",
    "statusUpdate": "status-update",
    "artifactUpdate": "artifact-update",
}


class Repairer:
    """Repairs JSON-RPC answers of any version, and those of HTTP+JSON in 1.0."""

    def __init__(self, *, is_older: bool, has_envelope: bool, is_wrapped: bool) -> None:
        self._is_older = is_older
        self._has_envelope = has_envelope
        #: In 1.0, the answer to a message has a key that says what it is.
        self._is_wrapped = is_wrapped and not is_older

    def body(self, body: bytes) -> bytes:
        """An error, and whatever is not A2A at all, is left for the SDK to report."""
        try:
            answer = as_dict(msgspec.json.decode(body))
        except (ValueError, RecursionError):
            return body
        result = self._result(_keys(answer.get("result") if self._has_envelope else answer))
        if answer.get("error") or not result:
            return body
        envelope = {"jsonrpc": "2.0", "id": answer.get("id"), "result": result}
        return msgspec.json.encode(envelope if self._has_envelope else result)

    async def events(self, chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
        """Repairs a stream of server-sent events. The last may lack its blank line."""
        pending = bytearray()
        async for chunk in chunks:
            searched = max(0, len(pending) - 2)
            pending += chunk
            if max(pending.find(b"\n\n", searched), pending.find(b"\n\r\n", searched)) >= 0:
                *events, rest = bytes(pending).replace(b"\r\n", b"\n").split(b"\n\n")
                pending = bytearray(rest)
                for event in events:
                    yield self._event(event)
        yield self._event(bytes(pending))

    def _event(self, event: bytes) -> bytes:
        lines = event.splitlines()
        data = b" ".join(line[5:] for line in lines if line.startswith(b"data:")).strip()
        if data in (b"", b"[DONE]"):
            return b""
        names = [line for line in lines if line.startswith(b"event:")]
        return b"\n".join([*names, b"data: " + self.body(data), b"\n"])

    def _result(self, result: Json) -> Json:
        key = next((key for key in _KINDS if isinstance(result.get(key), dict)), None)
        if key and "status" not in result:
            result = _keys(result[key])
        elif not (key := _kind_of(result)):
            return {}
        if key == "task" and "status" not in result:
            return {}
        repair = {"task": self._task, "message": self._message}.get(key, self._update)
        repaired = repair(result) | {"kind": _KINDS[key]}
        return {key: repaired} if self._is_wrapped else repaired

    def _task(self, task: Json) -> Json:
        return {
            "id": text_at(task, "id", "taskId"),
            "contextId": text_at(task, "contextId", "sessionId"),
            "status": self._status(task.get("status")),
            "artifacts": [self._artifact(each) for each in as_list(task.get("artifacts"))],
            "history": [self._message(_keys(each)) for each in as_list(task.get("history"))[-1:]],
        }

    def _update(self, update: Json) -> Json:
        ids = {"taskId": text_at(update, "taskId", "id"), "contextId": text_at(update, "contextId")}
        if "artifact" not in update:
            return ids | {"status": self._status(update.get("status")), "final": False}
        flags = {key: update.get(key) is True for key in ("append", "lastChunk")}
        return ids | flags | {"artifact": self._artifact(update["artifact"])}

    def _status(self, written: Any) -> Json:
        status = _keys(written) or {"state": written}
        spelling = "".join(filter(str.isalpha, text_at(status, "state").lower()))
        state = _STATES_BY_SPELLING.get(spelling.removeprefix("taskstate"), "working")
        name = state if self._is_older else f"TASK_STATE_{state.upper().replace('-', '_')}"
        if not (message := status.get("message")):
            return {"state": name}
        message = _keys(message) or {"parts": [{"text": str(message)}]}
        return {"state": name, "message": self._message(message)}

    def _message(self, message: Json) -> Json:
        role = "user" if "user" in text_at(message, "role").lower() else "agent"
        return self._holder(message) | {
            "messageId": text_at(message, "messageId"),
            "contextId": text_at(message, "contextId"),
            "role": role if self._is_older else f"ROLE_{role.upper()}",
        }

    def _artifact(self, written: Any) -> Json:
        artifact = _keys(written)
        id = text_at(artifact, "artifactId", "id", "index")
        return self._holder(artifact) | {"artifactId": id}

    def _holder(self, holder: Json) -> Json:
        parts = map(_keys, as_list(holder.get("parts") or holder.get("content")))
        return {
            "parts": [self._part(part) for part in parts],
            "metadata": as_dict(holder.get("metadata")),
        }

    def _part(self, part: Json) -> Json:
        metadata = as_dict(part.get("metadata"))
        if part.get("thought") is True:
            metadata = metadata | {"thought": True}
        if file := self._file(_keys(part.get("file")) or part):
            return file | {"metadata": metadata}
        if "data" not in part:
            return {"kind": "text", "text": part.get("text", ""), "metadata": metadata}
        if self._is_older and not isinstance(part["data"], dict):
            # 0.3 allows only an object. This is the SDK's own way to carry any other value.
            part = {"data": {"value": part["data"]}}
            metadata = metadata | {"data_part_compat": True}
        return {"kind": "data", "data": part["data"], "metadata": metadata}

    def _file(self, file: Json) -> Json | None:
        content = plain_base64(text_at(file, "raw", "bytes", "fileWithBytes"))
        url = text_at(file, "url", "uri", "fileWithUri")
        if not (content or url or file.keys() & {"raw", "bytes"}):
            return None
        name, media_type = text_at(file, "filename", "name"), text_at(file, "mediaType", "mimeType")
        if self._is_older:
            source = {"uri": url} if url and not content else {"bytes": content}
            return {"kind": "file", "file": source | {"name": name, "mimeType": media_type}}
        source = {"url": url} if url and not content else {"raw": content}
        return source | {"filename": name, "mediaType": media_type}


def _kind_of(result: Json) -> str | None:
    """What a result is that has no key to say so."""
    if "artifact" in result:
        return "artifactUpdate"
    if "status" in result:
        is_update = "id" not in result or result.get("kind") == "status-update"
        return "statusUpdate" if is_update else "task"
    return "message" if "parts" in result else None


def _keys(value: Any) -> Json:
    """An object of the protocol's own, with its keys in camel case and without its nulls."""
    return {_camel(key): held for key, held in as_dict(value).items() if held is not None}


def _camel(key: str) -> str:
    first, *rest = key.split("_")
    return first + "".join(map(str.capitalize, rest))
