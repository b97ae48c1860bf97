"""What a process has learnt of how one OpenAI-compatible endpoint differs from the others.

No one name for the cap on an answer's tokens works everywhere. Ollama silently ignores
`max_completion_tokens`, Mistral refuses it, and OpenAI refuses `max_tokens` beside it. So both are
sent, and an endpoint that refuses the pair is tried with each alone.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from http import HTTPStatus

#: OpenAI says "length". Mistral, gateways, OpenRouter, vLLM and DeepSeek have words of their own.
OUT_OF_TOKENS = ("length", "model_length", "max_tokens")
BROKEN_OFF = ("error", "abort", "insufficient_system_resource")
_NEWER, _OLDER = "max_completion_tokens", "max_tokens"
_CAP_NAMES = ((_NEWER, _OLDER), (_OLDER,), (_NEWER,))
_REMEMBERED_ENDPOINTS = 4_096
_ERROR_BYTES = 16_384
_ABOUT_A_PARAMETER = re.compile(
    rb"max_?(?:completion_?)?tokens|extra (?:inputs|fields)|additional properties"
    rb"|(?:unknown|unrecogni[sz]ed|unsupported|unexpected) (?:request )?(?:param|field|argum|key)",
    re.IGNORECASE,
)
#: The cap was understood, and only its value was too much.
_ABOUT_A_SIZE = re.compile(rb"context (?:length|window)|too (?:large|long)", re.IGNORECASE)


@dataclass
class Dialect:
    cap_names: tuple[str, ...] = _CAP_NAMES[0]
    #: Its last answer began with reasoning that had no opening tag.
    omits_opening_tag: bool = False

    def caps(self, tokens: int) -> Iterator[dict[str, int]]:
        """The ways to state a cap, in the order in which to try them."""
        for names in dict.fromkeys((self.cap_names, *_CAP_NAMES[1:])):
            yield dict.fromkeys(names, tokens)

    def note_accepted(self, cap: dict[str, int]) -> None:
        self.cap_names = tuple(cap)


@lru_cache(maxsize=_REMEMBERED_ENDPOINTS)
def dialect_of(url: str, model: str) -> Dialect:
    return Dialect()


def why_unfinished(finish_reason: str | None, refusal: str | None) -> str | None:
    """Why an answer cannot be used whatever its text is, or None."""
    if refusal or finish_reason == "content_filter":
        return "The model refused to answer."
    if finish_reason in OUT_OF_TOKENS or finish_reason in BROKEN_OFF:
        return "The model's answer was cut off."
    return None


def may_refuse_cap(status: int, body: bytes) -> bool:
    """Whether an error may be about the cap's name. A 422 need not say which key it means."""
    said = body[:_ERROR_BYTES]
    if status == HTTPStatus.BAD_REQUEST and _ABOUT_A_PARAMETER.search(said):
        return not _ABOUT_A_SIZE.search(said)
    return status == HTTPStatus.UNPROCESSABLE_ENTITY
