"""The round trip of descriptions through a marketplace: `python -m benchmarks.round_trip FILE...`.

Every call goes to a mock on loopback, whatever servers a file names. An operation passes if all
that was ordered arrives, and all of the mock's answer is delivered, even an undeclared property.

openapi-core validates an API's requests against their source, and Werkzeug decodes forms. For
that, Swagger 2.0 is rewritten as OpenAPI 3, and a `oneOf` that no value fits is read as `anyOf`.
Other kinds of request are checked by their official SDKs' types, except an actor's. No credential
is sent, and no parameter nests one structure in another, as OpenAPI does not say how to write it.
"""

import argparse
import asyncio
from functools import partial
from pathlib import Path

import httpx

from benchmarks import rig
from benchmarks.round_trip import tools, web_apis
from benchmarks.round_trip.orders import Verdict


async def _run(url: str, key: str, options: argparse.Namespace) -> list[Verdict]:
    verdicts: list[Verdict] = []
    headers = {"Authorization": f"Bearer {key}"}
    async with httpx.AsyncClient(
        base_url=url, headers=headers, timeout=120, trust_env=False
    ) as http:
        for file in options.files:
            kind = options.kind or file.resolve().parent.name.partition("-")[0]
            round_trips = (
                partial(tools.round_trips, kind=kind)
                if kind in tools.KINDS
                else web_apis.round_trips
            )
            found = await round_trips(http, file, seed=options.seed, rounds=options.rounds)
            print(f"{file.name}: {sum(not each.fault for each in found)} of {len(found)}")
            for each in (each for each in found if each.fault):
                print(f"  {each.operation}: {each.fault!s:.400}", flush=True)
            verdicts += found
    return verdicts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    kinds = ("openapi", *tools.KINDS)
    parser.add_argument("--kind", choices=kinds, help="by default the folder's name, or openapi")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3, help="calls for each operation")
    options = parser.parse_args()
    with rig.marketplace(PIECEWORK_ALLOW_PRIVATE_ENDPOINTS="true") as market:
        verdicts = asyncio.run(_run(market.url, market.customer_key, options))
    passed, tried = sum(not each.fault for each in verdicts), sum(v.was_tried for v in verdicts)
    print(
        f"{passed} of {len(verdicts)} operations passed ({passed / len(verdicts):.1%}). "
        f"For {len(verdicts) - tried} of the others, no valid value was found."
    )


if __name__ == "__main__":
    main()
