"""A2A's objects and errors, and their JSON in versions 1.0 and 0.3.

The gateway and the connector both use them. The SDK's own types convert every value through
protobuf in Python, which costs several paid calls' worth of CPU for each message.
"""

from datetime import datetime
from enum import IntEnum
from typing import Any, Literal

from msgspec import UNSET, Struct, field

Json = dict[str, Any]
#: As version 0.3 spells them.
State = Literal[
    "submitted",
    "working",
    "input-required",
    "auth-required",
    "completed",
    "canceled",
    "failed",
    "rejected",
]
UNDER_WAY = ("submitted", "working")
#: The methods of version 1.0, with their names in 0.3.
OLDER_METHODS = {
    "SendMessage": "message/send",
    "SendStreamingMessage": "message/stream",
    "GetTask": "tasks/get",
    "CancelTask": "tasks/cancel",
    "SubscribeToTask": "tasks/resubscribe",
    "CreateTaskPushNotificationConfig": "tasks/pushNotificationConfig/set",
    "GetTaskPushNotificationConfig": "tasks/pushNotificationConfig/get",
    "ListTaskPushNotificationConfigs": "tasks/pushNotificationConfig/list",
    "DeleteTaskPushNotificationConfig": "tasks/pushNotificationConfig/delete",
    "GetExtendedAgentCard": "agent/getAuthenticatedExtendedCard",
}
#: 0.3 allows only an object as data. This marks the SDK's way to carry any other value.
WRAPPED_DATA = "data_part_compat"


class Code(IntEnum):
    """JSON-RPC's error codes, under the names that version 1.0 gives as their reasons."""

    TASK_NOT_FOUND = -32001
    TASK_NOT_CANCELABLE = -32002
    PUSH_NOTIFICATION_NOT_SUPPORTED = -32003
    UNSUPPORTED_OPERATION = -32004
    CONTENT_TYPE_NOT_SUPPORTED = -32005
    VERSION_NOT_SUPPORTED = -32009
    INVALID_REQUEST = -32600
    METHOD_NOT_FOUND = -32601
    INVALID_PARAMS = -32602
    INTERNAL_ERROR = -32603
    PARSE_ERROR = -32700


class A2aError(Exception):
    def __init__(self, code: Code | None, message: str, data: Json | None = None) -> None:
        """`code` is None for an error that the protocol does not name."""
        super().__init__(message)
        self.code, self.message, self.data = code, message, data or {}


class Part(Struct, kw_only=True):
    """It has one of `text`, `data`, `raw` and `url`."""

    text: str | None = None
    data: Any = UNSET
    raw: bytes | None = None
    url: str | None = None
    filename: str = ""
    media_type: str = ""
    metadata: Json = {}


class Message(Struct, kw_only=True):
    parts: list[Part] = []
    message_id: str = ""
    task_id: str = ""
    context_id: str = ""
    role: Literal["agent", "user"] = "agent"
    metadata: Json = {}


class Artifact(Struct, kw_only=True):
    parts: list[Part]
    artifact_id: str
    name: str = ""
    metadata: Json = {}


class Status(Struct):
    state: State = "working"
    message: Message = field(default_factory=Message)
    timestamp: datetime | None = None


class Task(Struct, kw_only=True):
    id: str = ""
    context_id: str = ""
    status: Status = field(default_factory=Status)
    artifacts: list[Artifact] = []
    #: The latest message of its history.
    latest: Message | None = None
    metadata: Json = {}


class StatusUpdate(Struct, kw_only=True):
    task_id: str
    context_id: str
    status: Status
    metadata: Json = {}


class ArtifactUpdate(Struct, kw_only=True):
    task_id: str
    context_id: str
    artifact: Artifact
    append: bool
    last_chunk: bool


Event = Task | Message | StatusUpdate | ArtifactUpdate


def newer_state(state: str) -> str:
    return f"TASK_STATE_{state.upper().replace('-', '_')}"


class Writer:
    """Writes version 1.0. The JSON encoder turns bytes into Base64."""

    def event(self, event: Task | StatusUpdate | ArtifactUpdate) -> Json:
        if isinstance(event, Task):
            return self._tagged("task", "task", self.task(event))
        ids = {"taskId": event.task_id, "contextId": event.context_id}
        if isinstance(event, StatusUpdate):
            return self._tagged("statusUpdate", "status-update", ids | self._change(event))
        flags = {"append": event.append, "lastChunk": event.last_chunk}
        update = ids | flags | {"artifact": self._artifact(event.artifact)}
        return self._tagged("artifactUpdate", "artifact-update", update)

    def task(self, task: Task) -> Json:
        ids = {"id": task.id, "contextId": task.context_id, "status": self._status(task.status)}
        return ids | _filled(
            artifacts=[*map(self._artifact, task.artifacts)], metadata=task.metadata
        )

    def message(self, message: Message) -> Json:
        return _filled(
            messageId=message.message_id,
            taskId=message.task_id,
            contextId=message.context_id,
            role=self._role(message.role),
            parts=[*map(self.part, message.parts)],
            metadata=message.metadata,
        )

    def part(self, part: Part) -> Json:
        about = _filled(filename=part.filename, mediaType=part.media_type, metadata=part.metadata)
        if part.text is not None:
            return {"text": part.text} | about
        if part.raw is not None:
            return {"raw": part.raw} | about
        return ({"data": part.data} if part.url is None else {"url": part.url}) | about

    def error(self, error: A2aError) -> Json:
        info = {
            "@type": "type.googleapis.com/google.rpc.ErrorInfo",
            "reason": error.code and error.code.name,
            "domain": "a2a-protocol.org",
            "metadata": error.data,
        }
        return {"code": error.code, "message": error.message, "data": [info]}

    def _tagged(self, key: str, kind: str, written: Json) -> Json:
        return {key: written}

    def _change(self, update: StatusUpdate) -> Json:
        return _filled(status=self._status(update.status), metadata=update.metadata)

    def _artifact(self, artifact: Artifact) -> Json:
        parts = [*map(self.part, artifact.parts)]
        return {"artifactId": artifact.artifact_id, "name": artifact.name, "parts": parts}

    def _status(self, status: Status) -> Json:
        message = status.message.parts and self.message(status.message)
        return _filled(state=self._state(status.state), message=message, timestamp=status.timestamp)

    def _state(self, state: State) -> str:
        return newer_state(state)

    def _role(self, role: str) -> str:
        return f"ROLE_{role.upper()}"


class OlderWriter(Writer):
    """Writes version 0.3."""

    def task(self, task: Task) -> Json:
        return super().task(task) | {"kind": "task"}

    def message(self, message: Message) -> Json:
        return super().message(message) | {"kind": "message"}

    def part(self, part: Part) -> Json:
        about = _filled(metadata=part.metadata)
        if part.text is not None:
            return {"kind": "text", "text": part.text} | about
        if part.data is UNSET:
            source = {"uri": part.url} if part.raw is None else {"bytes": part.raw}
            file = source | _filled(name=part.filename, mimeType=part.media_type)
            return {"kind": "file", "file": file} | about
        if isinstance(part.data, dict):
            return {"kind": "data", "data": part.data} | about
        return {"kind": "data", "data": {"value": part.data}, "metadata": {WRAPPED_DATA: True}}

    def error(self, error: A2aError) -> Json:
        return {"code": error.code, "message": error.message} | _filled(data=error.data)

    def _tagged(self, key: str, kind: str, written: Json) -> Json:
        return written | {"kind": kind}

    def _change(self, update: StatusUpdate) -> Json:
        return super()._change(update) | {"final": update.status.state not in UNDER_WAY}

    def _state(self, state: State) -> str:
        return state

    def _role(self, role: str) -> str:
        return role


def _filled(**values: object) -> Json:
    return {key: value for key, value in values.items() if value}
