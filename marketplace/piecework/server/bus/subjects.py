"""NATS subjects. They contain only ids that the server generated, never users' text."""

from typing import NamedTuple, Self

HEARTBEATS = "pw.beat."
#: Added to an attempt's reply subject.
HIRE = ".hire"
#: The prefixes of the subjects on which agents may publish.
FROM_AGENTS = (HEARTBEATS.encode(), b"pw.from.")


class Address(NamedTuple):
    """Which instance a message is from or for. NATS enforces it, so it is the agent's identity."""

    version_id: str
    key_id: str
    instance_id: str

    @classmethod
    def in_subject(cls, subject: str) -> Self:
        return cls(*subject.split(".")[2:5])

    def subject(self, direction: str, *rest: str) -> str:
        return ".".join(("pw", direction, *self, *rest))

    @property
    def work(self) -> str:
        return self.subject("to", "work")

    @property
    def control(self) -> str:
        return self.subject("to", "control")

    @property
    def heartbeat(self) -> str:
        return self.subject("beat")

    def result(self, process_id: str, attempt_id: str) -> str:
        return self.subject("from", process_id, attempt_id)


def roll_call(deployment_id: str, key_id: str) -> str:
    return f"pw.roll_call.{deployment_id}.{key_id}"


def signal(deployment_id: str, topic: str) -> str:
    return f"pw.signal.{deployment_id}.{topic}"
