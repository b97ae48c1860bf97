"""Printing a listing and its capabilities."""

from collections.abc import Iterable

import click

from piecework.cli.output import counted, one_line, print_details, printable
from piecework_schemas.accuracy import accuracy_label
from piecework_schemas.catalog import ContractTerms
from piecework_schemas.listings import Listing, Scores
from piecework_schemas.manifests import Capability, Checker


def state_of(listing: Listing) -> str:
    return (listing.health or listing.status).replace("_", " ")


def accuracy_of(scores: Scores | None) -> str | None:
    return accuracy_label(scores.standing, scores.accuracy) if scores else None


def stars_of(scores: Scores) -> str | None:
    return f"{scores.stars.mean:.1f} ({scores.stars.count:,})" if scores.stars else None


def print_listing(listing: Listing) -> None:
    free = listing.free_calls
    print_details(
        {
            "Listing": listing.name,
            "Title": listing.title,
            "Version": listing.version,
            "State": state_of(listing),
            "Suspended for": listing.suspension,
            "Visibility": listing.visibility,
            "Shared with": listing.shared_with,
            "Published": listing.published_at,
            "Description": listing.description,
            "Categories": listing.categories,
            "Icon": listing.icon_url,
            "Free calls": free
            and f"{free.per_customer:,} a customer, {free.per_day:,} a day in all",
            "Endpoint": getattr(listing.runtime, "url", None),
            "Signing secret": listing.signing_secret,
        }
    )
    for capability in listing.capabilities:
        record = _record(listing.scores.get(capability.id))
        _print_capability(capability, record | _checks(listing, capability.id))
    if listing.readme:
        click.echo(f"\n{printable(listing.readme.strip())}")


def print_price(listing: Listing, id: str) -> None:
    today = next(each.price for each in listing.capabilities if each.id == id)
    click.echo(f"{id} costs {today.in_words()}.")
    for rise in (each for each in listing.price_rises if each.capability == id):
        whom = " for tasks that do not name it" if rise.unpinned_only else ""
        click.echo(
            f"It rises to {rise.new_price.in_words()}{whom} at {one_line(rise.effective_at)}."
        )


def print_capabilities(capabilities: Iterable[Capability]) -> None:
    for capability in capabilities:
        _print_capability(capability, {})


def contract_details(terms: Capability | ContractTerms) -> dict[str, object]:
    return {
        "Inputs": _fields(terms.inputs, terms.optional_inputs),
        "Outputs": _fields(terms.outputs, terms.optional_outputs),
        "Requires": terms.requires,
        "Effects": terms.effects,
        "Checker": _checker(terms.checker) if terms.checker else None,
    }


def _checks(listing: Listing, id: str) -> dict[str, object]:
    return {
        "Checker": [_checker(each) for each in listing.checkers.get(id, ())],
        "Own examples": listing.examples.get(id),
        "Cause": listing.example_failures.get(id),
        "Misfit": listing.misfits.get(id),
    }


def _checker(checker: Checker) -> str:
    fixed = "".join(f", with {name}={one_line(value)}" for name, value in checker.input.items())
    return f"{checker.capability} by {' or '.join(checker.agents)}{fixed}"


def _print_capability(capability: Capability, more_details: dict[str, object]) -> None:
    click.secho(f"\n{capability.id}", bold=True)
    print_details(_details(capability) | more_details, indent="  ")


def _record(scores: Scores | None) -> dict[str, object]:
    if not (scores and scores.samples):
        return {"Accuracy": accuracy_of(scores)}
    measures = {"quality": scores.quality, "speed": scores.speed, "cost": scores.cost}
    return {
        "Accuracy": accuracy_of(scores),
        "Scores": [f"{name} {one_line(score)}" for name, score in measures.items()],
        "Measured on": [counted(scores.samples, "attempt"), counted(scores.ratings, "rating")],
        "Stars": stars_of(scores),
        "Median seconds": scores.p50_seconds,
        "Mean charge": scores.mean_charge,
    }


def _details(capability: Capability) -> dict[str, object]:
    return {
        "Description": capability.description,
        "Use when": capability.use_when,
        "Not for": capability.not_for,
        **contract_details(capability),
        "Undo": capability.undo,
        "Price": capability.price.in_words(),
        "Limits": f"{capability.timeout_seconds:g} s, {capability.max_tool_calls} tool calls",
    }


def _fields(required: tuple[str, ...], optional: tuple[str, ...]) -> list[str]:
    return [*required, *(f"{name} (optional)" for name in optional)]
