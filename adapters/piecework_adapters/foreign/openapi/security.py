"""Where an API wants its credential. A listing has one, so one scheme serves all operations."""

from collections import Counter
from typing import Any

from piecework_adapters.foreign.loose import listed, table, text
from piecework_adapters.foreign.schema_references import References, reference_of
from piecework_schemas import limits
from piecework_schemas.runtimes.openapi import Auth

_BEARER = Auth("bearer")


class Security:
    def __init__(
        self, document: dict[str, Any], operations: list[dict[str, Any]], references: References
    ) -> None:
        declared = table(table(document.get("components")).get("securitySchemes"))
        self._schemes = {
            name: auth
            for name, scheme in (table(document.get("securityDefinitions")) | declared).items()
            if (auth := _auth(table(_target(scheme, references))))
        }
        self._default = document.get("security")
        self._uses = Counter(auth for each in operations for auth in self._sufficient(each))
        candidates = [auth for auth, _ in self._uses.most_common()] or [*self._schemes.values()]
        #: None where the document names no scheme that can be used.
        self.auth = candidates[0] if candidates else None

    @property
    def advice(self) -> list[str]:
        if self.auth is None or not self._uses:
            return []
        if self.auth.name:
            wanted = f'a key, which is sent as the {self.auth.scheme} parameter "{self.auth.name}"'
        else:
            wanted = "a bearer token" if self.auth == _BEARER else "USER:PASSWORD"
        return [f"The API asks for a credential: {wanted}."]

    def admits(self, operation: dict[str, Any]) -> bool:
        """Whether the listing's credential alone is enough."""
        options = self._options(operation)
        return not options or {} in options or self.auth in self._sufficient(operation)

    def _options(self, operation: dict[str, Any]) -> list[dict[str, Any]]:
        return [table(each) for each in listed(operation.get("security", self._default))]

    def _sufficient(self, operation: dict[str, Any]) -> list[Auth]:
        options = ({self._schemes.get(name) for name in each} for each in self._options(operation))
        return [auth for needed in options if len(needed) == 1 for auth in needed if auth]


def _target(scheme: Any, references: References) -> Any:
    reference = reference_of(scheme)
    return scheme if reference is None else references.target(reference)


def _auth(scheme: dict[str, Any]) -> Auth | None:
    kind, name = text(scheme.get("type")).lower(), text(scheme.get("name"))
    match text(scheme.get("scheme")).lower() if kind == "http" else kind, scheme.get("in"):
        case "bearer" | "oauth2" | "openidconnect", _:
            return _BEARER
        case "basic", _:
            return Auth("basic")
        case "apikey", "header" | "query" | "cookie" as place:
            is_fit = name.isprintable() and 0 < len(name) <= limits.NAME_CHARS
            return Auth(place, name) if is_fit else None
    return None
