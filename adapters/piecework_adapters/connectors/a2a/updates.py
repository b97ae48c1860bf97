"""An A2A task as it changes: its status messages are progress, and its first artifact is text."""

from piecework_adapters.connectors.a2a.messages import said_in
from piecework_adapters.connectors.calls import Call
from piecework_adapters.connectors.parts import TEXT
from piecework_adapters.gateways.a2a.protocol import (
    UNDER_WAY,
    Artifact,
    ArtifactUpdate,
    Event,
    Message,
    StatusUpdate,
    Task,
)
from piecework_adapters.llm.reasoning import AnswerStream, without_reasoning
from piecework_schemas.messages import Delta, Progress, Result, Retraction, Success


class TaskUpdates:
    """Keeps a copy of the task, and reports what is new in it."""

    def __init__(self, call: Call) -> None:
        self.task = Task()
        self._call = call
        self._said = ""
        self._pieces: list[str] = []
        self._answer = AnswerStream()
        self._is_streaming = call.streams == TEXT

    def replace(self, task: Task) -> None:
        self.task = task
        self._report_status()
        if task.artifacts and task.status.state in UNDER_WAY:
            self._report_whole(task.artifacts[0])

    def apply(self, event: Event | None) -> None:
        self._call.report(Delta(""))  # Every event counts against the rate of updates.
        if isinstance(event, Task):
            self.replace(event)
        elif isinstance(event, StatusUpdate):
            self._identify(event.task_id, event.context_id)
            if self.task.status.message.parts:
                self.task.latest = self.task.status.message
            self.task.status = event.status
            self._report_status()
        elif isinstance(event, ArtifactUpdate):
            self._add_artifact(event)

    def conclude(self, result: Result) -> Result:
        """A2A lets an agent replace an artifact, so a result that differs is no fault."""
        reported = self._answer.shown
        if isinstance(result, Success) and not str(result.data.get(TEXT)).startswith(reported):
            self._call.report(Retraction())
        return result

    def _identify(self, task_id: str, context_id: str) -> None:
        self.task.id = self.task.id or task_id
        self.task.context_id = self.task.context_id or context_id

    def _add_artifact(self, update: ArtifactUpdate) -> None:
        self._identify(update.task_id, update.context_id)
        artifacts, new = self.task.artifacts, update.artifact
        known = next((each for each in artifacts if each.artifact_id == new.artifact_id), None)
        if known is None or not (new.artifact_id or update.append):
            artifacts.append(new)
        elif update.append:
            known.parts.extend(new.parts)
        else:
            known.parts, known.metadata = new.parts, new.metadata
        if new.artifact_id != artifacts[0].artifact_id:
            return
        if update.append:
            self._report_piece(_text_of(new))
        elif not update.last_chunk:
            self._report_whole(new)

    def _report_status(self) -> None:
        status = self.task.status
        said = without_reasoning(_text_of(status.message))
        if status.state in UNDER_WAY and said != self._said:
            self._said = said
            self._call.report(Progress(said))

    def _report_whole(self, artifact: Artifact) -> None:
        text, reported = _text_of(artifact), "".join(self._pieces)
        self._is_streaming &= text.startswith(reported)
        self._report_piece(text[len(reported) :])

    def _report_piece(self, text: str) -> None:
        if text and self._is_streaming:
            self._pieces.append(text)
            self._call.report(Delta(self._answer.add(text)))


def _text_of(holder: Message | Artifact) -> str:
    return "".join(part.text or "" for part in said_in(holder))
