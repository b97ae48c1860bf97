"""The `stripe-check` command, which tests an operator's Stripe sandbox."""

import os
import re
from typing import TYPE_CHECKING

import click

from piecework.cli.doctor.command import print_check_result
from piecework.cli.exit_codes import ExitCode
from piecework.cli.options import json_option
from piecework.cli.output import print_json, printable
from piecework_schemas.errors import InvalidRequest

if TYPE_CHECKING:
    from piecework.cli.doctor.results import CheckResult

_LONGEST_WAIT_SECONDS = 3_600
_NAME_COLUMNS = len("Stripe balance")


@click.command("stripe-check")
@click.option("--country", metavar="CODE", help="The test seller's. By default, the platform's.")
@click.option(
    "--stripe-account", metavar="ID", help="The test seller of an earlier run, to skip the form."
)
@click.option(
    "--wait",
    "wait_seconds",
    type=click.IntRange(0, _LONGEST_WAIT_SECONDS),
    default=900,
    show_default=True,
    metavar="SECONDS",
    help="How long to wait for you at Stripe's three pages. With 0, nobody is needed.",
)
@json_option
def stripe_check(
    country: str | None, stripe_account: str | None, wait_seconds: int, as_json: bool
) -> None:
    """Try top-ups and payouts in a Stripe sandbox.

    It takes the sandbox key in PIECEWORK_STRIPE_KEY through a top-up, a refund, a saved card,
    onboarding and a transfer in PIECEWORK_CURRENCY, with the requests that a marketplace makes. It
    refuses a live key, and needs no marketplace or database. Stripe's pages need a person, so it
    prints their links and waits.

    It exits with 1 if a step failed, and with 3 if none failed but some could not be tried.

    \b
    Examples:
      piecework stripe-check
      piecework stripe-check --country DE --wait 0 --json
    """
    import asyncio

    from piecework.cli.billing.stripe_check_steps import SandboxCheck
    from piecework_metering.stripe.api import StripeApi

    if country and not re.fullmatch("[A-Za-z]{2}", country):
        raise click.BadParameter("Give two letters, such as US.", param_hint="--country")
    api = StripeApi(_sandbox_key(), _variable("STRIPE_URL") or None)
    results: list[CheckResult] = []

    def report(result: "CheckResult") -> None:
        results.append(result)
        if not as_json:
            print_check_result(result, _NAME_COLUMNS)

    check = SandboxCheck(api, _currency(), report, _ask)
    asyncio.run(check.run(country, stripe_account, wait_seconds))
    statuses = [each.status for each in results]
    failed, untried = statuses.count("fault"), statuses.count("skipped")
    if as_json:
        print_json({"ok": not (failed or untried), "findings": results})
    else:
        click.echo(f"Passed: {statuses.count('ok')}. Failed: {failed}. Not tried: {untried}.")
    if failed or untried:
        raise click.exceptions.Exit(ExitCode.REFUSED if failed else ExitCode.NOT_COMPLETED)


def _ask(request: str) -> None:
    click.echo("\n".join(["", *map(printable, request.splitlines()), ""]), err=True)


def _variable(name: str) -> str:
    return os.environ.get(f"PIECEWORK_{name}", "").strip()


def _sandbox_key() -> str:
    from piecework_metering.stripe.api import is_live_key

    if is_live_key(key := _variable("STRIPE_KEY")):
        raise InvalidRequest(
            "PIECEWORK_STRIPE_KEY is a live key, which would move real money. Nothing was sent. "
            "Create a sandbox in Stripe's dashboard, and give its secret key."
        )
    if not re.fullmatch(r"[sr]k_test_[!-~]+", key):
        raise InvalidRequest("Set PIECEWORK_STRIPE_KEY to a sandbox's secret key, sk_test_...")
    return key


def _currency() -> str:
    if not re.fullmatch("[A-Z]{3}", currency := _variable("CURRENCY") or "USD"):
        raise InvalidRequest("PIECEWORK_CURRENCY must be three capital letters, such as USD.")
    return currency
