"""The flags that every ordering command takes. Each but the last three is a task's option."""

from typing import Any

import click

from piecework.cli.options import idempotency_option, json_option, together
from piecework_schemas.errors import did_you_mean, quoted

_PRESETS = ("balanced", "speed", "quality", "cost")
_NUMBER_RULES = ("min", "max", "min_length", "max_length")
_WORD_RULES = ("contains", "excludes")


def _preference(_: click.Context, __: click.Parameter, text: str) -> str | dict[str, object]:
    if text in _PRESETS:
        return text
    pairs = [part.partition("=") for part in text.split(",")]
    if not all(equals for _, equals, _ in pairs):
        raise click.BadParameter(
            f"{quoted(text)} is not one of {', '.join(_PRESETS)}, or weights like speed=2,cost=1."
        )
    return {measure.strip(): _number(weight) for measure, _, weight in pairs}


def _checks(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any]:
    checks: dict[str, dict[str, Any]] = {}
    for field, rule, value in map(_rule, texts):
        check = checks.setdefault(field, {})
        if rule in _WORD_RULES:
            check.setdefault(rule, []).append(value)
        elif rule in check:
            raise click.BadParameter(f"{quoted(f'{field}.{rule}')} is given twice.")
        else:
            check[rule] = _number(value)
    return checks


def _rule(text: str) -> tuple[str, str, str]:
    subject, equals, value = text.partition("=")
    field, _, rule = subject.partition(".")
    if not equals or rule not in (rules := _NUMBER_RULES + _WORD_RULES):
        raise click.BadParameter(
            f"{quoted(text)} is not FIELD.RULE=VALUE, like summary.max_length=200. "
            f"The rules are {', '.join(rules)}.{did_you_mean(rule, rules)}"
        )
    return field, rule, value


def _number(text: str) -> float:
    """As JSON writes one, which rules out NaN: a check on that would silently check nothing."""
    import msgspec

    try:
        number: float = msgspec.json.decode(text, type=int | float)
    except (msgspec.DecodeError, UnicodeError):
        raise click.BadParameter(f"{quoted(text)} is not a number, like 2 or 0.5.") from None
    return number


_SELLER = "ACCOUNT[/NAME]"
order_options = together(
    click.option("--max-price", metavar="AMOUNT", help="The most that the whole task may cost."),
    click.option(
        "--prefer",
        default="balanced",
        metavar="WHAT",
        callback=_preference,
        help="balanced, speed, quality or cost; or weights, like speed=2,cost=1.",
    ),
    click.option("--agent", metavar="LISTING", help="Use this listing for all it offers."),
    click.option("--version", metavar="VERSION", help="Insist on this version of --agent."),
    click.option("--allow", multiple=True, metavar=_SELLER, help="Only these. Repeat for more."),
    click.option("--deny", multiple=True, metavar=_SELLER, help="Never these. Repeat for more."),
    click.option(
        "--max-latency",
        "max_latency_seconds",
        type=float,
        metavar="SECONDS",
        help="Leave out agents that are usually slower on a step.",
    ),
    click.option(
        "--min-quality", type=float, metavar="SCORE", help="Leave out agents below this, 0 to 1."
    ),
    click.option("--trials/--no-trials", default=True, help="Whether a newcomer may be tried."),
    click.option(
        "--on-failure",
        type=click.Choice(["skip", "rollback"]),
        default="skip",
        help="Skip what needs a failed step, or undo the others.",
    ),
    click.option(
        "--deadline",
        "deadline_seconds",
        type=float,
        metavar="SECONDS",
        help="End the task after this long. A sent step with effects finishes first.",
    ),
    click.option("--conversation", metavar="NAME", help="Tasks that share it share a memory."),
    click.option("--after", metavar="TASK_ID", help="Run only if that is still the last turn."),
    click.option(
        "--fact", "facts", multiple=True, metavar="FACT", help="A fact that holds. Repeat for more."
    ),
    click.option(
        "--check",
        "checks",
        multiple=True,
        metavar="FIELD.RULE=VALUE",
        callback=_checks,
        help="A rule for an output: min, max, min_length, max_length, contains or excludes.",
    ),
    click.option("--quote", "quote_only", is_flag=True, help="Print a quote, and run nothing."),
    idempotency_option,
    json_option,
)
