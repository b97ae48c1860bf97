"""Orders from an imported listing in the agent's own shape, whatever its kind."""

from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

import httpx

from benchmarks.round_trip.values import Json, Upload
from piecework_adapters.drafting.choices import NO_ROOM
from piecework_schemas import wire
from piecework_schemas.imports import Imported
from piecework_schemas.manifests import Capability, Path, path_of


class MismatchError(Exception):
    """The round trip failed."""


class Verdict(NamedTuple):
    operation: str
    #: None if it passed.
    fault: str | None
    #: False if the source's schemas allow no value that the generator could find.
    was_tried: bool = True


class Listing:
    """`http` has the seller's key, so that no cool-down or rival comes between."""

    def __init__(self, http: httpx.AsyncClient) -> None:
        self._http = http
        self._capabilities: dict[str, Capability] = {}
        self._skipped: dict[str, str] = {}
        #: The parameter that carries the seller's credential, which no customer may give.
        self.key: str | None = None

    @classmethod
    async def imported(cls, http: httpx.AsyncClient, name: str, **request: Any) -> "Listing":
        """What one manifest has no room for goes into further listings, as the manual advises."""
        listing, chosen = cls(http), request.pop("choices", {})
        choices = {"name": name, "price": "0", "include": ["*"]} | chosen
        for number in count(2):
            if not (left := await listing._add(request | {"choices": choices})):
                break
            choices |= {"name": f"{name}-{number}", "only": left, "include": left}
        return listing

    async def _add(self, request: Json) -> list[str]:
        """Returns the operations that are still to be imported."""
        response = await self._http.post("/v1/imports", json=request)
        if not response.is_success:
            raise MismatchError(f"not imported: {response.text}")
        draft = wire.load(response.content, Imported)
        self._skipped = {each.name: each.reason for each in draft.skipped} | self._skipped
        if not (manifest := draft.manifest):
            return []
        by_id = {each.id: each for each in manifest.capabilities}
        self._capabilities |= {name: by_id[id] for name, id in draft.baseline.ids.items()}
        self.key = getattr(getattr(manifest.runtime, "auth", None), "name", None)
        return [each.name for each in draft.skipped if each.reason == NO_ROOM]

    async def order(self, operation: str, given: dict[Path, Any]) -> dict[Path, Any]:
        """Both the input and the output are by mapping path. A file comes back as its bytes."""
        if not (capability := self._capabilities.get(operation)):
            raise MismatchError(f"skipped: {self._skipped.get(operation)}")
        input = await self._uploaded(dict(_named(given, capability)))
        request = {"capability": capability.id, "input": input}
        response = await self._http.post("/v1/tasks", json=request, headers={"Prefer": "wait=60"})
        if not response.is_success or (task := response.json())["status"] != "completed":
            raise MismatchError(f"not delivered: {response.json().get('error') or response.text}")
        return {
            path_of(name, capability.mapping): await self._downloaded(value)
            for name, value in task["output"].items()
        }

    async def _uploaded(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: await self._uploaded(held) for key, held in value.items()}
        if isinstance(value, list):
            return [await self._uploaded(item) for item in value]
        if not isinstance(value, Upload):
            return value
        headers = {"Content-Type": "image/png"}
        stored = await self._http.post("/v1/files?name=a.png", content=value, headers=headers)
        return stored.raise_for_status().json()["id"]

    async def _downloaded(self, value: Any) -> Any:
        if not (isinstance(value, str) and value.startswith("file_")):
            return value
        return (await self._http.get(f"/v1/files/{value}/content")).raise_for_status().content


def _named(given: dict[Path, Any], capability: Capability) -> Iterator[tuple[str, Any]]:
    """An object with no field of its own is spread over the fields of its properties."""
    names = {path_of(name, capability.mapping): name for name in capability.all_inputs}
    rest: Json = {}
    for path, value in given.items():
        is_whole = path in names or not isinstance(value, dict)
        parts = {path: value} if is_whole else {(*path, key): held for key, held in value.items()}
        for place, part in parts.items():
            if place in names:
                yield names[place], part
            elif ("rest",) in names and not is_whole:
                rest[str(place[-1])] = part
            else:
                raise MismatchError(f"no input for {'.'.join(map(str, place))}")
    if rest:
        yield names["rest",], rest


def require_same(what: str, expected: Any, found: Any) -> None:
    """Python's equality takes False for 0, so the types of truth values are compared too."""
    if isinstance(expected, dict) and isinstance(found, dict):
        for key in expected.keys() | found.keys():
            require_same(f"{what}.{key}", expected.get(key, ...), found.get(key, ...))
    elif isinstance(expected, list) and isinstance(found, list) and len(expected) == len(found):
        for number, pair in enumerate(zip(expected, found, strict=True)):
            require_same(f"{what}[{number}]", *pair)
    elif expected != found or isinstance(expected, bool) != isinstance(found, bool):
        raise MismatchError(f"{what}: expected {expected!r:.200}, found {found!r:.200}")
