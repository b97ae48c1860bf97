"""Turns a PostgreSQL URL, as hosting providers write them, into one for each of our two drivers.

The server uses asyncpg, which sends any parameter that it does not know to PostgreSQL as a setting.
Backups use libpq, which refuses such a parameter. A parameter that asks for security is honoured or
refused, and never dropped.
"""

import os
import re
import ssl
from urllib.parse import parse_qsl, quote, urlencode

from piecework_schemas.errors import InvalidRequest

#: Both drivers know these.
_COMMON = {
    *("host", "port", "dbname", "user", "password", "passfile", "service", "options"),
    *("application_name", "client_encoding", "target_session_attrs", "krbsrvname", "gsslib"),
    *("sslmode", "sslcert", "sslkey", "sslrootcert", "sslcrl", "sslpassword", "sslnegotiation"),
    *("ssl_min_protocol_version", "ssl_max_protocol_version"),
}
#: Only libpq knows these, and asyncpg is no less safe without them.
_LIBPQ_TUNING = {
    *("connect_timeout", "tcp_user_timeout", "load_balance_hosts", "fallback_application_name"),
    *("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count"),
    *("sslcompression", "sslsni", "channel_binding"),
}
#: Only libpq can enforce these. Each is accepted with the values that demand nothing.
_LIBPQ_DEMANDS = {
    "gssencmode": ("disable", "prefer"),
    "sslcertmode": ("allow",),
    "require_auth": (),
    "requirepeer": (),
    "sslcrldir": (),
    "hostaddr": (),
}
#: Hints for other clients, such as Prisma, which say nothing of the connection.
_FOREIGN = {"pgbouncer", "connection_limit", "pool_timeout", "supa", "uselibpqcompat"}
_ADDRESS = re.compile(r"(?P<login>\w+://(?:[^@/]*@)?)(?P<hosts>[^@/]*)(?P<path>(?:/[^@]*)?)")
_SILENT_HOST_SECONDS = "5"
_TLS_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")


def for_asyncpg(url: str) -> list[str]:
    """One URL for each host. asyncpg would spend its whole time-out on a first that is silent."""
    address, parameters = _read(url)
    for name, harmless in _LIBPQ_DEMANDS.items():
        if name in parameters and parameters.pop(name) not in harmless:
            raise InvalidRequest(
                f"PIECEWORK_DATABASE_URL asks for {name}, which the server's driver cannot "
                "enforce. Take it out, and use sslmode=verify-full to authenticate PostgreSQL."
            )
    kept = {name: value for name, value in parameters.items() if name not in _LIBPQ_TUNING}
    kept = {"application_name": "piecework"} | kept
    return [_write(one, kept | place) for one, place in _hosts(address, kept)]


def for_libpq(url: str) -> str:
    address, parameters = _read(url)
    for name in sorted(parameters.keys() - {*_COMMON, *_LIBPQ_TUNING, *_LIBPQ_DEMANDS}):
        value = parameters.pop(name).replace("\\", "\\\\").replace(" ", "\\ ")
        parameters["options"] = f"{parameters.get('options', '')} -c {name}={value}".strip()
    if len(_hosts(address, parameters)) > 1:
        parameters.setdefault("connect_timeout", _SILENT_HOST_SECONDS)
    return _write(address, parameters)


def _hosts(address: str, parameters: dict[str, str]) -> list[tuple[str, dict[str, str]]]:
    """Each host as an address, and the parameters that name it. A list may stand in either."""
    if (parts := _ADDRESS.fullmatch(address)) and "," in parts["hosts"]:
        return [(parts["login"] + host + parts["path"], {}) for host in parts["hosts"].split(",")]
    if len(hosts := parameters.get("host", "").split(",")) == 1:
        return [(address, {})]
    ports = (parameters.get("port") or os.environ.get("PGPORT") or "5432").split(",")
    places = zip(hosts, ports * len(hosts) if len(ports) == 1 else ports, strict=True)
    return [(address, {"host": host, "port": port or "5432"}) for host, port in places]


def _read(url: str) -> tuple[str, dict[str, str]]:
    address, _, query = url.partition("?")
    pairs = parse_qsl(query, strict_parsing=True)
    parameters = {name: value for name, value in pairs if name not in _FOREIGN}
    for theirs, ours in (("database", "dbname"), ("schema", "search_path")):
        if theirs in parameters:
            parameters.setdefault(ours, parameters.pop(theirs))
    if parameters.get("search_path") == "public":
        del parameters["search_path"]
    if len(_hosts(address, parameters)) > 1:
        parameters.setdefault("target_session_attrs", "read-write")
    _settle_tls(parameters)
    return address, parameters


def _settle_tls(parameters: dict[str, str]) -> None:
    """Puts all the ways to ask for TLS into `sslmode` and `sslrootcert`.

    Channel binding keeps out a man in the middle, and asyncpg lacks it. Verifying the certificate
    and the host's name does the same, so that is demanded in its place.
    """

    def given(name: str, variable: str) -> str | None:
        return parameters.get(name) or os.environ.get(variable)

    mode, roots = given("sslmode", "PGSSLMODE") or "prefer", given("sslrootcert", "PGSSLROOTCERT")
    binding = given("channel_binding", "PGCHANNELBINDING") or "prefer"
    if mode not in _TLS_MODES or binding not in ("disable", "prefer", "require"):
        raise InvalidRequest(
            f"In PIECEWORK_DATABASE_URL, sslmode is one of {', '.join(_TLS_MODES)}, "
            "and channel_binding is disable, prefer or require."
        )
    switches = {parameters.pop(name, "0").lower() for name in ("ssl", "requiressl")}
    least = "require" if switches - {"0", "false"} else "disable"
    is_strict = parameters.pop("sslaccept", None) == "strict"
    if binding == "require" or roots == "system" or is_strict:
        least = "verify-full"
    if _TLS_MODES.index(mode) < _TLS_MODES.index(least):
        if mode == "disable":
            raise InvalidRequest(
                "PIECEWORK_DATABASE_URL has sslmode=disable, and another parameter that needs "
                "TLS. Take one of them out."
            )
        parameters["sslmode"] = mode = least
    has_own_roots = os.access(os.path.expanduser("~/.postgresql/root.crt"), os.R_OK)  # noqa: PTH111
    if roots == "system" or (mode == "verify-full" and not roots and not has_own_roots):
        parameters["sslrootcert"] = _system_roots()


def _system_roots() -> str:
    """As a file, since asyncpg does not know the word "system"."""
    if not (file := ssl.get_default_verify_paths().cafile):
        raise InvalidRequest(
            "PostgreSQL's certificate must be verified, and this system has no file of trusted "
            "authorities. Add sslrootcert=FILE to PIECEWORK_DATABASE_URL."
        )
    return file


def _write(address: str, parameters: dict[str, str]) -> str:
    return f"{address}?{urlencode(parameters, quote_via=quote)}" if parameters else address
