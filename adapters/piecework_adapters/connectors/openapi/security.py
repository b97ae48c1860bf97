"""Chooses the security scheme for an API. A listing has one credential for all its operations."""

import re
from collections import Counter
from typing import Any

from piecework_adapters.connectors.documents import ALTERNATIVES, as_dict, as_list, as_str
from piecework_adapters.connectors.json_schema.references import References, reference_of
from piecework_schemas import limits
from piecework_schemas.runtimes import Auth

_BEARER = Auth("bearer")
_KEY_NAME = re.compile("x?(?:apikey|(?:access|api|auth)?token)")


class Security:
    def __init__(
        self, document: dict[str, Any], operations: list[dict[str, Any]], references: References
    ) -> None:
        declared = as_dict(as_dict(document.get("components")).get("securitySchemes"))
        self._schemes = {
            name: auth
            for name, scheme in (as_dict(document.get("securityDefinitions")) | declared).items()
            if (auth := _auth(as_dict(_target(scheme, references))))
        }
        self._default = document.get("security")
        self._uses = Counter(auth for each in operations for auth in self._sufficient(each))
        if not self._schemes and any(map(_declares_authorization, operations)):
            self._uses[Auth("header", "Authorization")] = 1
        candidates = sorted(self._uses, key=self._rank) or [*self._schemes.values()]
        #: None where the document names no scheme that can be used.
        self.auth = candidates[0] if candidates else None

    @property
    def advice(self) -> list[str]:
        if self.auth is None or not self._uses:
            return []
        if self.auth.name:
            wanted = f'in the {self.auth.scheme} parameter "{self.auth.name}"'
        else:
            wanted = "as a bearer token" if self.auth == _BEARER else "as USER:PASSWORD"
        return [f"The API asks for a credential. The listing's own is sent {wanted}."]

    def admits(self, operation: dict[str, Any]) -> bool:
        """Whether the listing's credential alone is enough."""
        options = self._options(operation)
        return not options or {} in options or self.auth in self._sufficient(operation)

    def _rank(self, auth: Auth) -> tuple[int, bool]:
        """Prefers the scheme that serves the most operations, and then a key to a password."""
        return -self._uses[auth], auth.scheme == "basic"

    def _options(self, operation: dict[str, Any]) -> list[dict[str, Any]]:
        options = as_list(operation.get("security", self._default))
        return [as_dict(each) for each in options[:ALTERNATIVES]]

    def _sufficient(self, operation: dict[str, Any]) -> list[Auth]:
        few = (each for each in self._options(operation) if len(each) <= ALTERNATIVES)
        options = ({self._schemes.get(name) for name in each} for each in few)
        return [auth for needed in options if len(needed) == 1 for auth in needed if auth]


def looks_like_a_key(name: str) -> bool:
    return _KEY_NAME.fullmatch(re.sub("[-_]", "", name.lower())) is not None


def _declares_authorization(operation: dict[str, Any]) -> bool:
    """Many documents have a header parameter where a security scheme belongs."""
    parameters = map(as_dict, as_list(operation.get("parameters"))[:ALTERNATIVES])
    return any(
        each.get("in") == "header" and as_str(each.get("name")).lower() == "authorization"
        for each in parameters
    )


def _target(scheme: Any, references: References) -> Any:
    reference = reference_of(scheme)
    return scheme if reference is None else references.target(reference)


def _auth(scheme: dict[str, Any]) -> Auth | None:
    kind, name = as_str(scheme.get("type")).lower(), as_str(scheme.get("name"))
    match as_str(scheme.get("scheme")).lower() if kind == "http" else kind, scheme.get("in"):
        case "bearer" | "oauth2" | "openidconnect", _:
            return _BEARER
        case "basic", _:
            return Auth("basic")
        case "apikey", "header" | "query" | "cookie" as place:
            is_fit = name.isprintable() and 0 < len(name) <= limits.NAME_CHARS
            return Auth(place, name) if is_fit else None
    return None
