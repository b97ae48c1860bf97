"""Separates a model's answer from the reasoning that comes before it, whole or in a stream.

Reasoning in a key of its own, such as `reasoning_content`, is simply never read.
"""

import re

from msgspec import Struct

#: How each family of models opens and closes its reasoning.
_REASONING = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<reasoning>": "</reasoning>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|channel|>analysis": "<|channel|>final<|message|>",
    "<|channel>thought": "<channel|>",
}
#: What some of them then put around the answer.
_WRAPPERS = {
    "<answer>": "</answer>",
    "<|begin_of_solution|>": "<|end_of_solution|>",
    "<|START_RESPONSE|>": "<|END_RESPONSE|>",
}
_OPENING = re.compile("|".join(map(re.escape, _REASONING)))
_CLOSING = re.compile("|".join(map(re.escape, _REASONING.values())))
_LEADING = re.compile(rf"\s*+({_OPENING.pattern})")
#: A tag that is quoted, or stands within a sentence, is only spoken of.
_MENTION = re.compile(r"""(["'`])\1| (?: [a-z]|[.,;:?)])""")
_JSON_START = re.compile(r'\s*+(?:```\w*+\s*+)?[{\[][\s{\[]*+"')
_TAG_STARTS = frozenset(
    tag[:end]
    for tag in (*_REASONING, *_REASONING.values(), *_WRAPPERS)
    for end in range(1, len(tag))
)
_LONGEST_TAG = max(map(len, _TAG_STARTS)) + 1


class _Block(Struct):
    type: str = "text"
    text: str | None = None
    thought: bool | None = None


#: A message's content: a text, or blocks of text and of thinking.
Content = str | list[_Block] | None


def text_in(content: Content) -> str:
    """The text without the blocks of thinking. It may still hold reasoning between tags."""
    if not isinstance(content, list):
        return content or ""
    said = (each for each in content if each.type in ("text", "output_text") and not each.thought)
    return "".join(each.text or "" for each in said)


def without_reasoning(text: str) -> str:
    """The answer alone. It is empty if the reasoning never ends."""
    start = untagged_reasoning_end(text)
    while opening := _LEADING.match(text, start):
        closing = _REASONING[opening[1]]
        if (found := text.find(closing, opening.end())) < 0:
            return ""
        start = found + len(closing)
    return _unwrapped(text[start:].strip()) if start else text


def untagged_reasoning_end(text: str) -> int:
    """Where reasoning ends that has no opening tag, or else 0.

    Some chat templates put that tag in the prompt, so the model writes only the closing one.
    """
    closing = _CLOSING.search(text)
    if not closing or _OPENING.search(text, 0, closing.start()):
        return 0
    before, after = text[: closing.start()], text[closing.end() :]
    is_in_json = _JSON_START.match(before) and before.replace('\\"', "").count('"') % 2
    is_mentioned = before and _MENTION.match(before[-1] + after[:2])
    return 0 if is_in_json or is_mentioned else closing.end()


def _unwrapped(answer: str) -> str:
    for opening, closing in _WRAPPERS.items():
        if answer.startswith(opening):
            return answer.removeprefix(opening).removesuffix(closing).strip()
    return answer


class AnswerStream:
    """Passes on the pieces of an answer, but not the reasoning, however its tags are split.

    At a tag that may change what the answer is, it stops. Only the whole text can settle that.
    """

    def __init__(self, *, is_held: bool = False) -> None:
        self._is_held = is_held
        self._has_begun = False
        self._has_reasoned = False
        self._closing = ""
        self._pending = ""
        self._shown: list[str] = []

    def add(self, piece: str) -> str:
        """What can be shown now."""
        if self._is_held:
            return ""
        self._pending += piece
        if not (self._has_begun or self._skip_reasoning()):
            return ""
        self._is_held |= _CLOSING.search(self._pending) is not None
        shown = "" if self._is_held else self._pending[: self._start_of_tag()]
        # After reasoning, the answer has no white space at its end.
        shown = shown.rstrip() if self._has_reasoned else shown
        self._pending = self._pending[len(shown) :]
        self._shown.append(shown)
        return shown

    @property
    def shown(self) -> str:
        return "".join(self._shown)

    def _skip_reasoning(self) -> bool:
        """Drops the reasoning that has come, and says whether the answer has begun."""
        while self._closing or (opening := _LEADING.match(self._pending)):
            if not self._closing and opening:
                self._closing, self._has_reasoned = _REASONING[opening[1]], True
            _, found, after = self._pending.partition(self._closing)
            if not found:
                self._pending = self._pending[-_LONGEST_TAG:]
                return False
            self._pending, self._closing = after, ""
        if not (start := self._pending.lstrip()) or start in _TAG_STARTS:
            return False
        if self._has_reasoned:
            self._pending, self._is_held = start, start.startswith(tuple(_WRAPPERS))
        self._has_begun = True
        return True

    def _start_of_tag(self) -> int:
        text = self._pending
        starts = range(max(0, len(text) - _LONGEST_TAG), len(text))
        return next((start for start in starts if text[start:] in _TAG_STARTS), len(text))
