"""Server settings. Each setting `name` is read from the variable `PIECEWORK_NAME`."""

import re
from collections.abc import Mapping
from ipaddress import ip_network
from typing import Annotated, Literal, Self

import msgspec
from msgspec import Meta

from piecework_schemas import wire
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.money import Money
from piecework_schemas.names import Url
from piecework_schemas.shared_settings import NAMES, SettingValues, as_texts, from_texts

_PREFIX = "PIECEWORK_"
_Seconds = Annotated[float, Meta(gt=0, le=30 * 86_400)]


class Settings(SettingValues, frozen=True, kw_only=True):
    """One server's settings.

    The inherited fields are only what its variables ask for, and are None where there is none.
    The values in force are `Marketplace.shared.current`.
    """

    database_url: Annotated[str, Meta(pattern="^postgres(ql)?://")]
    #: One address, or several of a cluster with commas between them.
    nats_url: str
    #: Signs the credentials that confine agents. The server does not start without it.
    nats_account_seed: str | None = None
    #: Where agents reach NATS, if not at `nats_url`.
    nats_public_url: str | None = None
    #: PEM files: a private authority that signed NATS's certificate, and the servers' own pair.
    nats_ca_file: str | None = None
    nats_certificate_file: str | None = None
    nats_key_file: str | None = None
    operator_key: Annotated[str, Meta(min_length=24)]
    #: The folder for what is not kept in the database.
    home: str
    allow_private_endpoints: bool = False
    #: Where people reach the marketplace, if not at the address of each request.
    public_url: Url | None = None
    #: Encrypts the secrets in the database. Further keys, after commas, only decrypt.
    secret_key: Annotated[str, Meta(min_length=32)] | None = None

    currency: Annotated[str, Meta(pattern="^[A-Z]{3}$")] = "USD"

    #: Without it, money comes in as the operator's credits and goes out by hand.
    stripe_key: str | None = None
    #: One signing secret for each of Stripe's webhook endpoints, with commas between them.
    stripe_webhook_secrets: str | None = None
    #: Where Stripe's API is, if not at Stripe.
    stripe_url: Url | None = None

    #: Requests a second, for each key in each process.
    rate_limit: Annotated[int, Meta(ge=1)] = 1_000
    #: Unfinished tasks for each process. One account alone may have half of them.
    task_capacity: Annotated[int, Meta(ge=2)] = 40_000
    #: Addresses and networks, with commas between them, whose `X-Forwarded-For` is believed.
    trusted_proxies: str | None = None

    log_format: Literal["json", "text"] = "json"
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    #: `smtp://USER:PASSWORD@HOST:PORT` or `smtps://`, for password resets. Needs `public_url`.
    smtp_url: Annotated[str, Meta(pattern="^smtps?://.")] | None = None
    mail_from: str | None = None

    #: Any OpenAI-compatible endpoint. Without `model`, goals are matched and nothing is judged.
    model_url: Url | None = None
    model_key: str | None = None
    model: str | None = None
    #: How many goals the model plans for one account in a day.
    daily_goals: Annotated[int, Meta(ge=0)] = 200
    #: The model that scores results, if not `model`; `off` for none.
    judge_model: str | None = None
    #: A model at `model_url`, or `local` for all-MiniLM-L6-v2. Without one, words are matched.
    embedding_model: str | None = None
    #: Where the local model comes from, if not Hugging Face.
    embedding_folder: str | None = None
    #: `s3://BUCKET/PREFIX` keeps files there, by the usual `AWS_*` variables, and not in `home`.
    files_url: Annotated[str, Meta(pattern="^s3://")] | None = None

    heartbeat_seconds: _Seconds = 3
    silence_seconds: _Seconds = 30
    credentials_seconds: _Seconds = 900
    lease_seconds: _Seconds = 10
    #: How long a step waits for an agent whose instances are all busy or gone.
    capacity_wait_seconds: _Seconds = 10
    #: How long a stopping server lets its tasks run before it leaves them to another.
    drain_seconds: _Seconds = 10
    quote_seconds: _Seconds = 600
    reply_seconds: _Seconds = 3_600
    model_seconds: _Seconds = 30
    #: The first pause before a webhook is sent again. Each further one is longer.
    webhook_retry_seconds: _Seconds = 5

    def __post_init__(self) -> None:
        self.shared_variables()
        if self.smtp_url and not (self.public_url and self.mail_from):
            raise ValueError(f"{_PREFIX}SMTP_URL needs {_PREFIX}PUBLIC_URL and {_PREFIX}MAIL_FROM")
        for proxy in self.trusted_proxies.split(",") if self.trusted_proxies else ():
            try:
                ip_network(proxy.strip())
            except ValueError as fault:
                raise ValueError(f"{_PREFIX}TRUSTED_PROXIES: {fault}") from None
        if self.secret_key and min(len(key.strip()) for key in self.secret_key.split(",")) < 32:
            raise ValueError(f"{_PREFIX}SECRET_KEY: each key between commas needs 32 characters")

    def shared_variables(self) -> dict[str, str]:
        """The values that this server's variables give to shared settings."""
        try:
            return as_texts(wire.convert(from_texts(as_texts(self)), SettingValues))
        except InvalidRequest as fault:
            named = re.sub("|".join(NAMES), lambda name: variable_of(name[0]), fault.detail)
            raise ValueError(named.rstrip(".")) from None

    def origin(self, reached_at: str = "") -> str:
        """The base URL for links, with no trailing slash: the public one if it is set."""
        return (self.public_url or reached_at).rstrip("/")

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> Self:
        given = {}
        for field in msgspec.structs.fields(cls):
            variable = variable_of(field.name)
            if text := environment.get(variable, "").strip():
                given[field.name] = _read(variable, text, field.type)
            elif field.required:
                raise InvalidRequest(f"{variable} is not set. See: piecework serve --help")
        try:
            return cls(**given)  # type: ignore[arg-type]
        except ValueError as fault:
            raise InvalidRequest(f"{fault}.") from None

    def to_environment(self) -> dict[str, str]:
        """The variables that give a worker process these same settings."""
        values = msgspec.structs.asdict(self).items()
        return {variable_of(name): str(value) for name, value in values if value is not None}


def variable_of(name: str) -> str:
    return _PREFIX + name.upper()


def _read(variable: str, text: str, kind: type[object]) -> object:
    try:
        return msgspec.convert(text, kind, strict=False, dec_hook=lambda _, text: Money.parse(text))
    except msgspec.ValidationError as fault:
        raise InvalidRequest(f"{variable}: {str(fault).replace('`', '')}.") from None


def needs_extra(feature: str, extra: str) -> str:
    """The message for a missing optional dependency.

    It suggests no `pip install` command, because our name on PyPI belongs to someone else.
    """
    return (
        f'{feature} needs the extra "{extra}". '
        f"Install Piecework again, with [{extra}] after the name of its wheel or folder."
    )
