"""A manifest as a person would write it: in YAML, and without what goes without saying."""

import re
from typing import Any

import msgspec
import yaml

from piecework_schemas import wire
from piecework_schemas.document_trees import CURLS
from piecework_schemas.manifests import Capability, Manifest
from piecework_schemas.money import ZERO
from piecework_schemas.prices import Price

_Plain = dict[str, Any]
#: These are escaped: left bare, they would be read as indentation or as the end of a line.
_UNSEEN = re.compile("[\xa0\x85\u2028\u2029]")
_DUMPER: Any = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


class _Dumper(_DUMPER):  # type: ignore[misc]
    def ignore_aliases(self, _: object) -> bool:
        return True


def _text(dumper: Any, text: str) -> Any:
    """Quoted wherever it could be read as something else, as "1e3" could by YAML 1.2."""
    is_risky = text[:1] in f"+-.0123456789{CURLS}" or text.lower() in ("null", "true", "false")
    style = '"' if _UNSEEN.search(text) else "|" if "\n" in text else '"' if is_risky else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style=style)


_Dumper.add_representer(str, _text)


def as_yaml(manifest: Manifest) -> str:
    text: str = yaml.dump(
        _brief(manifest), Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100
    )
    return text.replace("\xa0", "\\_")


def largest_bytes(manifest: _Plain) -> int:
    """Its size in canonical form as `--json` prints it, which its YAML stays below."""
    return len(msgspec.json.format(wire.encode(manifest), indent=2))


def _brief(manifest: Manifest) -> _Plain:
    plain = _without(wire.to_plain(manifest), {"shared_with": [], "accepts_checks": False})
    plain["capabilities"] = [_brief_capability(each) for each in plain["capabilities"]]
    # Routes are long and seldom edited, so they come last.
    plain["runtime"] = plain.pop("runtime")
    return plain


def _brief_capability(plain: _Plain) -> _Plain:
    usual = wire.to_plain(
        Capability(id="", description="", inputs=(), outputs=(), price=Price(ZERO))
    )
    del usual["inputs"], usual["timeout_seconds"], usual["price"]["base"]
    if plain["price"]["per_tool_call"] != usual["price"]["per_tool_call"]:
        del usual["max_tool_calls"]
    return _without(plain, usual) | {"price": _without(plain["price"], usual["price"])}


def _without(plain: _Plain, defaults: _Plain) -> _Plain:
    return {key: value for key, value in plain.items() if (key, value) not in defaults.items()}
