"""An attempt's allowance of tokens: whether a model's request fits, and what to bill for it."""

from piecework.sdk.agent.context import Context
from piecework_schemas.runtimes import INPUT_TOKENS, OUTPUT_TOKENS, TOKENS

ALLOWANCE_SPENT = "allowance_spent"
TOKENS_SPENT = "The task's allowance of tokens is spent."
#: A request is not worth sending with less room than this for its answer.
FEWEST_ANSWER_TOKENS = 32
# Only the endpoint can count its tokens. English has about 4 bytes to one, so the guess that
# guards the allowance errs high, and the guess that is billed does not.
_BYTES_PER_TOKEN_AT_LEAST = 3
_BYTES_PER_TOKEN = 4


def guessed_tokens(size_bytes: int) -> int:
    return size_bytes // _BYTES_PER_TOKEN


def count(context: Context, input: int, output: int, *, is_guess: bool = False) -> None:
    """Adds to what the attempt reports. A guess is reported only where a meter has to bill it."""
    counted = context._run_state.meters
    for meter, units in {
        TOKENS: input + output,
        INPUT_TOKENS: input,
        OUTPUT_TOKENS: output,
    }.items():
        if not is_guess or context.units_left(meter) is not None:
            counted[meter] = counted.get(meter, 0) + units


def answer_room(context: Context, sent_bytes: int) -> int | None:
    """How many tokens of an answer to this much input are paid for, or None if none is metered."""
    sent = sent_bytes // _BYTES_PER_TOKEN_AT_LEAST
    total, input, output = map(context.units_left, (TOKENS, INPUT_TOKENS, OUTPUT_TOKENS))
    if input is not None and input < sent:
        return 0
    rooms = (None if total is None else max(0, total - sent), output)
    return min((room for room in rooms if room is not None), default=None)
