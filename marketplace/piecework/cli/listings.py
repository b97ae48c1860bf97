"""A listing and its capabilities, for people."""

from collections.abc import Iterable

import click

from piecework.cli.output import print_facts
from piecework_schemas.listings import Listing
from piecework_schemas.manifests import Capability
from piecework_schemas.prices import Price


def state_of(listing: Listing) -> str:
    if listing.status == "paused":
        return "paused"
    return "available" if listing.available else "offline"


def print_listing(listing: Listing) -> None:
    print_facts(
        {
            "Listing": listing.name,
            "Version": listing.version,
            "State": state_of(listing),
            "Published": listing.published_at,
            "Description": listing.description,
            "Endpoint": getattr(listing.runtime, "url", None),
            "Signing secret": listing.signing_secret,
        }
    )
    print_capabilities(listing.capabilities)


def print_capabilities(capabilities: Iterable[Capability]) -> None:
    for capability in capabilities:
        click.secho(f"\n{capability.id}", bold=True)
        print_facts(_facts(capability), indent="  ")


def _facts(capability: Capability) -> dict[str, object]:
    return {
        "Description": capability.description,
        "Use when": capability.use_when,
        "Not for": capability.not_for,
        "Inputs": _fields(capability.inputs, capability.optional_inputs),
        "Outputs": _fields(capability.outputs, capability.optional_outputs),
        "Requires": capability.requires,
        "Effects": capability.effects,
        "Undo": capability.undo,
        "Price": _price(capability.price),
        "Limits": f"{capability.timeout_seconds:g} s, {capability.max_tool_calls} tool calls",
    }


def _fields(required: tuple[str, ...], optional: tuple[str, ...]) -> list[str]:
    return [*required, *(f"{name} (optional)" for name in optional)]


def _price(price: Price) -> str:
    parts = [str(price.base)]
    if price.per_second:
        parts.append(f"{price.per_second} a second after {price.included_seconds} s")
    if price.per_tool_call:
        parts.append(f"{price.per_tool_call} a tool call after {price.included_tool_calls}")
    return " + ".join(parts)
