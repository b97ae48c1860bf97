"""A slot-filling dialogue, which makes an offer, reads it back, and acts once it is confirmed.

A confirmation, in English or Chinese, must consist entirely of phrases on an allow list, because a
list of phrases to refuse could never be complete.
"""

import inspect
import re
import unicodedata
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal

from msgspec import Struct

from piecework.sdk.agent.context import Context
from piecework_schemas import wire
from piecework_schemas.errors import InvalidManifest, InvalidRequest, choose_one_of, quoted

Values = dict[str, Any]
_MOST_CHARS = 120
_IT = (
    r"(?:it|them|'?em|(?:the|my|this|that) (?:order|purchase|booking|set)|that|this|these|those)"
    r"(?: for me)?"
)
_THAT = r"(?:(?:that|it) all|that|it|this|everything|all|(?:all )?(?:the )?(?:order|details))"
_THAT_IS = rf"{_THAT}(?:'?s| is| are)"
_LETS = r"(?:let'?s |(?:you|we) (?:can|may) |i(?:'?ll| will) )?"
#: Particles that end a Chinese phrase and neither ask nor doubt.
_END = r"(?:[了啦哦哈呀啊嘞咯喽哒滴]){0,2}"
_EXPLICIT = (
    r"y|ye+s+|yeah*|ya|yep+|yup|aye|absolutely|definitely|certainly|of course|affirmative|exactly",
    r"(?:for )?sure(?: thing)?|you bet|(?<!good )(?<!great )deal|it'?s a deal|done deal",
    rf"(?:i )?(?:confirm|accept|approve|agree)(?: {_IT}| order| purchase)?|agreed|approved",
    rf"(?:order )?confirmed|confirming|{_THAT_IS} (?:all |exactly )?(?:correct|right|perfect)",
    # After "please" or "and", this is a verb.
    r"(?:all |(?<![a-z] )|(?<=yes )|(?<=yep )|(?<=yeah ))correct(?! please| pls| now)",
    rf"(?:{_THAT} )?looks? (?:all )?(?:good|great|right|fine|correct|perfect|ok)(?: to me)?",
    r"that(?:'?s| is) (?:exactly )?what i (?:want|need)|spot on",
    rf"{_LETS}(?:go (?:right )?ahead|proceed|(?:move|go) forward)(?: with {_IT})?|go for it",
    rf"{_LETS}(?:place|submit|order|buy|book|send|ship|complete|process|finali[sz]e) {_IT}",
    rf"(?:place|submit|complete) order|{_LETS}(?:put|ring|lock|send) {_IT} (?:through|in|up)",
    rf"{_LETS}do (?:it|this|that)|please do|let'?s (?:go|order)|i(?:'?ll| will) take {_IT}",
    r"(?<=and )order(?! [a-z])|order (?:now|away)|make it (?:so|happen)",
    rf"我?(?:确认|确定|同意)(?:(?:订单|下单|购买)吧?|无误)?{_END}|成交|当然(?:可以)?",
    # After another word, 是 concedes: 好是好 is "good, but". And 对了 is "by the way".
    r"是[的啊呀滴]|(?<![^\W是嗯])是|(?:信息|订单)?全?都?(?:正确|无误|没有?错|对)[的啊呀滴]?",
    rf"(?:就|直接|可以|我要)?(?:帮我|给我)?(?:下单|下订单|提交订单|提交|订购)吧?{_END}",
    rf"我?就?(?:[买要订定]了|[买订]吧|(?<![认定对])下吧){_END}|就?按这个?(?:来|下单|订)吧?",
    rf"就(?:[要买是订]?(?:这样|这个|这套|这些|它)|这么[定办])吧?{_END}",
)
#: With thanks and nothing else, these are as often a polite way to leave.
_MILD = (
    r"ok(?:ay|ey)?[的啦]?|all? ?righty?|all good|perfect|good to go",
    rf"(?:{_THAT} )?sounds (?:good|great|right|fine|perfect|like a plan)(?: to me)?",
    rf"{_THAT_IS} (?:all )?(?:fine|good|great|ok(?:ay)?)(?: (?:by|with) me)?",
    r"(?:that )?works for me|that works|fine (?:by|with) me",
    r"(?:好的|可以的?|(?:信息)?都?没有?(?:问题|毛病)的?)[呢啊呀哦哈]?|[好行][的啊呀嘞滴啦哒]?",
)
_THANKS = (
    r"(?:many )?thanks?(?: you)?(?: (?:so|very) much| a lot| again)?(?: for (?:your|the) help)?",
    r"thx|ty|cheers|appreciate it",
    r"谢谢[你您啦]?|多谢|感谢|谢[了啦]|辛苦[你您]?了?",
)
_COURTESIES = (
    r"please|pl[sz]|and(?= [a-z])|now|then|great|good|no problem|no worries|awesome|cool|indeed",
    r"excellent|wonderful|lovely|brilliant|fantastic|sweet|oh(?= yes)",
    r"sir|ma'?am|mate|go on|go|i do|it is|i'?m (?:sure|ready)|:\)|[👍👌🙏✅✔🙂😊😀😄🎉🏻-🏿]",
    rf"that(?:'?s| is) (?:it|the one)|all set|i'?m happy with {_IT}",
    r"i(?: want|'?d like| would like) to(?= (?:place|confirm|go ahead|proceed|complete))",
    rf"i(?: want|'?d like| would like) (?:to (?:order|buy)(?: {_IT})?|{_IT})",
    r"请|麻烦[你您]?了?|那就?(?=\w)|嗯|我要买?|老板",
)
_KINDS = {"explicit": _EXPLICIT, "mild": _MILD, "thanks": _THANKS, "courtesy": _COURTESIES}
_ANY_KIND = "|".join(f"(?P<{kind}>{'|'.join(phrases)})" for kind, phrases in _KINDS.items())
#: Anywhere but inside an English word. `\b` would not part "ok" from a Chinese character.
_EDGE = r"(?:(?<![a-z])|(?![a-z]))"
_PHRASE = re.compile(f"{_EDGE}(?:{_ANY_KIND}){_EDGE}")
#: This excludes question marks, quotation marks and ellipses.
_PUNCTUATION = re.compile(r"(?!.*[.。] ?[.。])[ ,.!~。、;—\-\ufe0f]*")
_SIMPLIFIED = str.maketrans(
    "確認訂單購買無誤對沒錯當幫給這樣個麼辦問題謝請煩闆來囉嘍\u2019",
    "确认订单购买无误对没错当帮给这样个么办问题谢请烦板来咯喽'",
)
Stage = Literal["greeting", "collecting", "offered", "confirming", "done"]
_KEY = "dialogue"


class Heard(Struct, frozen=True):
    """What a parser reports of a message. It has no way to report a confirmation."""

    #: "proceed", "decline" and "restart" move the dialogue. Any others are the agent's own.
    intents: frozenset[str] = frozenset()
    #: None empties a slot.
    slots: dict[str, Any] = {}


class Turn(Struct, frozen=True, kw_only=True):
    """The dialogue's state after a message, from which the agent writes its reply."""

    heard: Heard
    stage: Stage
    #: Each slot and derived value, or None where it is missing.
    values: Values
    #: The names of the values that this message changed or dropped.
    changed: frozenset[str]
    #: What `act` gave, for as long as the stage is "done".
    outcome: Any
    #: Whether this message was the confirmation.
    acted: bool


class _DialogueState(Struct):
    stage: Stage = "greeting"
    values: Values = {}
    #: The step that first read the offer back.
    key: str = ""
    outcome: Any = None


class Dialogue:
    """Collects slots, makes an offer from them, and acts once the customer plainly confirms it.

    `slots` maps each slot to the earlier slots that it depends on, and a change to one of those
    empties it. `derived` are functions whose parameters are named for slots or earlier functions.
    Each gives the value of its own name, or None while it cannot. The last gives the offer.

    `parse(message, stage, values, context)` gives a `Heard`, and `respond(turn, context)` the
    reply. `read_back(offer, context)` gives the words that ask for a confirmation.
    `act(offer, key, context)` does the work. If it raises, the read-back stays open.

    The stages are "greeting", "collecting", "offered", "confirming" and "done". The intent
    "proceed" moves an offer on to its read-back, "decline" moves it back, and "restart" empties the
    slots. Values are stored as JSON in `context.state["dialogue"]`, so a `Decimal` comes back as a
    string.
    """

    def __init__(
        self,
        *,
        slots: Mapping[str, Sequence[str]],
        derived: Sequence[Callable[..., Any]],
        parse: Callable[[str, Stage, Values, Context], Awaitable[Heard]],
        respond: Callable[[Turn, Context], str],
        read_back: Callable[[Any, Context], str],
        act: Callable[[Any, str, Context], Awaitable[Any]],
    ) -> None:
        if not derived:
            raise InvalidManifest("A dialogue needs an offer. Give its function last in `derived`.")
        self._slots = _Slots(slots, derived)
        self._offer = derived[-1].__name__
        self._parse = parse
        self._respond = respond
        self._read_back = read_back
        self._act = act

    async def run(self, message: str, context: Context) -> tuple[str, Stage]:
        """The reply to a message, and the stage that it leads to."""
        before = self._recalled(context)
        is_yes = _is_confirmation(message)
        if acted := is_yes and before.stage == "confirming":
            heard, after = Heard(), await self._done(before, context)
        else:
            heard = await self._hear(message, is_yes, before, context)
            after = self._moved(before, heard, context.step_id)
        context.state = (context.state or {}) | {_KEY: wire.to_plain(after)}
        return self._reply(_turn(heard, before, after, acted), context), after.stage

    def _recalled(self, context: Context) -> _DialogueState:
        if not isinstance(context.state, dict | None):
            raise InvalidRequest(
                f'A dialogue keeps context.state["{_KEY}"], so that must be a dict.'
            )
        state = wire.convert((context.state or {}).get(_KEY, {}), _DialogueState)
        values = self._slots.filled(state.values, {})
        # A new version of the agent may have other values, and then nothing has been read back.
        is_intact = values.keys() == state.values.keys()
        return _DialogueState(
            state.stage if is_intact else "greeting", values, state.key, state.outcome
        )

    async def _done(self, state: _DialogueState, context: Context) -> _DialogueState:
        outcome = await self._act(state.values[self._offer], state.key, context)
        return _DialogueState("done", state.values, outcome=wire.to_plain(outcome))

    async def _hear(
        self, message: str, is_yes: bool, state: _DialogueState, context: Context
    ) -> Heard:
        if is_yes and state.stage in ("offered", "done"):
            return Heard(frozenset({"proceed"}))
        return await self._parse(message, state.stage, dict(state.values), context)

    def _moved(self, state: _DialogueState, heard: Heard, step_id: str) -> _DialogueState:
        if "restart" in heard.intents:
            state = _DialogueState("collecting")
        values = self._slots.filled(state.values, heard.slots)
        stage = self._next_stage(state, values, heard)
        if stage == state.stage:
            return _DialogueState(stage, values, state.key, state.outcome)
        return _DialogueState(stage, values, step_id if stage == "confirming" else "")

    def _next_stage(self, state: _DialogueState, values: Values, heard: Heard) -> Stage:
        if (offer := values[self._offer]) is None:
            is_idle = not heard.slots and "proceed" not in heard.intents
            return "greeting" if state.stage == "greeting" and is_idle else "collecting"
        if state.stage in ("greeting", "collecting") or offer != state.values[self._offer]:
            return "offered"
        if state.stage == "done":
            return "done"
        if "decline" in heard.intents:
            return "offered"
        return "confirming" if "proceed" in heard.intents else state.stage

    def _reply(self, turn: Turn, context: Context) -> str:
        """While confirming, each reply ends with the read-back, so a yes can mean nothing else."""
        parts = [self._respond(turn, context)]
        if turn.stage == "confirming":
            parts.append(self._read_back(turn.values[self._offer], context))
        return "\n".join(filter(None, parts))


class _Slots:
    """The slots that a customer fills, and the values derived from them.

    A value may depend only on those before it, so one pass in order computes them all.
    """

    def __init__(
        self, slots: Mapping[str, Sequence[str]], derived: Sequence[Callable[..., Any]]
    ) -> None:
        self._slots = tuple(slots)
        self._rules = {rule.__name__: rule for rule in derived}
        self._sources: dict[str, Sequence[str]] = {}
        for name, sources in slots.items():
            self._declare(name, sources)
        for rule in derived:
            self._declare(rule.__name__, tuple(inspect.signature(rule).parameters))

    def _declare(self, name: str, sources: Sequence[str]) -> None:
        if name in self._sources:
            raise InvalidManifest(f"A dialogue has two values named {quoted(name)}. Rename one.")
        for source in sources:
            if source not in self._sources:
                raise InvalidManifest(
                    f"{quoted(name)} depends on {quoted(source)}, which is not declared before it."
                    f"{choose_one_of(self._sources)}"
                )
        self._sources[name] = sources

    def filled(self, before: Values, given: Mapping[str, Any]) -> Values:
        """Every value as plain JSON, as it is stored, with None for one that is missing."""
        if unknown := given.keys() - self._slots:
            raise InvalidRequest(
                f"The parser reported {quoted(min(unknown))}, which is not a slot."
                f"{choose_one_of(self._slots)}"
            )
        after: Values = {}
        for name in self._sources:
            value = given[name] if name in given else self._carried(name, before, after)
            after[name] = wire.to_plain(value)
        return after

    def _carried(self, name: str, before: Values, after: Values) -> Any:
        sources, value = self._sources[name], before.get(name)
        changed = [source for source in sources if before.get(source) != after[source]]
        if name not in self._rules:
            # Slots may be filled in any order, so filling an empty source does not invalidate this
            # one.
            return None if any(before.get(source) is not None for source in changed) else value
        if changed or value is None:
            return self._rules[name](**{source: after[source] for source in sources})
        return value


def _is_confirmation(message: str) -> bool:
    if len(message) > _MOST_CHARS:
        return False
    text = " ".join(unicodedata.normalize("NFKC", message).lower().translate(_SIMPLIFIED).split())
    kinds = {phrase.lastgroup for phrase in _PHRASE.finditer(text)}
    is_yes = "explicit" in kinds or ("mild" in kinds and "thanks" not in kinds)
    return is_yes and bool(_PUNCTUATION.fullmatch(_PHRASE.sub(" ", text)))


def _turn(heard: Heard, before: _DialogueState, after: _DialogueState, acted: bool) -> Turn:
    changed = (name for name, value in after.values.items() if value != before.values[name])
    return Turn(
        heard=heard,
        stage=after.stage,
        values=dict(after.values),
        changed=frozenset(changed),
        outcome=after.outcome,
        acted=acted,
    )
