"""A task's changes as A2A's status and artifact updates."""

from collections.abc import Iterator

from piecework_adapters.gateways.a2a.protocol import (
    Artifact,
    ArtifactUpdate,
    Message,
    Part,
    Status,
    StatusUpdate,
    Task,
)
from piecework_adapters.gateways.backend import ThreadTask
from piecework_schemas.tasks import Event

Update = ArtifactUpdate | StatusUpdate
_TEXT = "text/plain"


class UpdateWriter:
    """The pieces of a text are appended to the artifact that the result then completes."""

    def __init__(self, first: ThreadTask) -> None:
        self._task_id, self._context = first.task.id, first.context
        self._step = first.task.steps[0]
        self._pieces: list[str] = []

    def of_event(self, event: Event) -> Update:
        if event.type == "progress":
            return self._progress(event)
        is_appended = bool(self._pieces) and event.type == "delta"
        if not is_appended:
            self._pieces.clear()
        self._pieces += [event.text] if event.text else []
        part = Part(text=event.text or "", media_type=_TEXT)
        artifact = Artifact(artifact_id=self._step.id, name=self._step.capability, parts=[part])
        return self._artifact_update(artifact, is_appended=is_appended, is_last=False)

    def of_task(self, task: Task) -> Iterator[Update]:
        streamed = Part(text="".join(self._pieces), media_type=_TEXT)
        for artifact in task.artifacts:
            if is_appended := bool(self._pieces) and streamed in artifact.parts:
                artifact.parts.remove(streamed)
            yield self._artifact_update(artifact, is_appended=is_appended, is_last=True)
        yield StatusUpdate(
            task_id=task.id, context_id=task.context_id, status=task.status, metadata=task.metadata
        )

    def _artifact_update(self, artifact: Artifact, *, is_appended: bool, is_last: bool) -> Update:
        return ArtifactUpdate(
            task_id=self._task_id,
            context_id=self._context,
            artifact=artifact,
            append=is_appended,
            last_chunk=is_last,
        )

    def _progress(self, event: Event) -> Update:
        message = Message(
            message_id=f"{self._task_id}-{event.id}",
            task_id=self._task_id,
            context_id=self._context,
            parts=[Part(text=event.message or "")],
        )
        status = Status("working", message, event.at)
        return StatusUpdate(task_id=self._task_id, context_id=self._context, status=status)
