"""Server settings. Each setting `name` is read from the variable `PIECEWORK_NAME`.

`python -m piecework.server.web.manual` writes docs/settings.md from the `#:` comments.
"""

import re
from collections.abc import Mapping
from ipaddress import ip_network
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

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

    # The server. `piecework up` sets the first three itself.
    #: Required: `postgresql://USER:PASSWORD@HOST/DATABASE`.
    database_url: Annotated[str, Meta(pattern="^postgres(ql)?://")]
    #: Required: one address, or a cluster's with commas between them.
    nats_url: str
    #: Required: the seed from `piecework nats-config`, which confines agents.
    nats_account_seed: str | None = None
    #: Where agents reach NATS, if elsewhere. It may be `wss://`.
    nats_public_url: str | None = None
    #: The PEM file of NATS's private certificate authority. Agents are given it too.
    nats_ca_file: str | None = None
    #: The servers' client certificate and its key, if NATS asks for one.
    nats_certificate_file: str | None = None
    nats_key_file: str | None = None
    #: The operator's API key, of at least 24 characters. By default, one is generated and kept in
    #: the home.
    operator_key: Annotated[str, Meta(min_length=24)]
    #: Encrypts the database's secrets, and has at least 32 characters. By default, one is generated
    #: likewise. Further keys, after commas, only decrypt.
    secret_key: Annotated[str, Meta(min_length=32)] | None = None
    #: The folder for what is not in the database, by default `~/.piecework`.
    home: str
    #: Where people reach the marketplace. Set it behind a proxy. It also [opens `up` to remote
    #: agents](going-public.md).
    public_url: Url | None = None
    #: Addresses and networks, with commas between them, whose `X-Forwarded-For` and
    #: `X-Forwarded-Proto` are believed.
    trusted_proxies: str | None = None
    #: `1` lets every account's agents, imports and webhooks use loopback and private addresses.
    allow_private_endpoints: bool = False
    #: `s3://BUCKET/PREFIX` keeps files there, using the `AWS_*` variables.
    files_url: Annotated[str, Meta(pattern="^s3://")] | None = None
    #: `smtp://USER:PASSWORD@HOST:PORT` or `smtps://`, and the sender. Mail needs both, and the
    #: public URL.
    smtp_url: Annotated[str, Meta(pattern="^smtps?://.")] | None = None
    mail_from: str | None = None
    #: Requests a second for each key, in each process.
    rate_limit: Annotated[int, Meta(ge=1)] = 1_000
    #: Unfinished tasks in each process. One account may have half. Each 32 KiB of input counts as
    #: another task.
    task_capacity: Annotated[int, Meta(ge=2)] = 40_000
    #: `up` defaults to `text` and `warning`.
    log_format: Literal["json", "text"] = "json"
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    # Money
    #: The first start fixes it for good.
    currency: Annotated[str, Meta(pattern="^[A-Z]{3}$")] = "USD"
    #: Stripe's secret key. Without it, there are only credits and manual payouts.
    stripe_key: str | None = None
    #: The signing secrets of Stripe's webhook destinations, with commas between them.
    stripe_webhook_secrets: str | None = None
    #: The address of a test double of Stripe.
    stripe_url: Url | None = None

    # Models. All are optional.
    #: An OpenAI-compatible endpoint and its key. A key alone selects OpenAI.
    model_url: Url | None = None
    model_key: str | None = None
    #: The model that plans goals. Without one, goals are matched against the catalog.
    model: str | None = None
    #: Goals that it plans for one account in a day.
    daily_goals: Annotated[int, Meta(ge=0)] = 200
    #: The model that scores results, if it is another. `off` scores none.
    judge_model: str | None = None
    #: A model at the endpoint, or `local`, for search and recall by meaning.
    embedding_model: str | None = None
    #: A folder with the `local` model, which otherwise comes from Hugging Face.
    embedding_folder: str | None = None

    # Times. Each is above zero, at most 30 days, and may have a fraction.
    #: How often an instance reports.
    heartbeat_seconds: _Seconds = 3
    #: How long a silent instance keeps its work.
    silence_seconds: _Seconds = 30
    #: How long its NATS credentials last.
    credentials_seconds: _Seconds = 900
    #: How long a silent process keeps its tasks.
    lease_seconds: _Seconds = 10
    #: How long an attempt waits for a busy or absent agent.
    capacity_wait_seconds: _Seconds = 10
    #: How long a stopping process lets its tasks run.
    drain_seconds: _Seconds = 10
    #: How long a quote can be accepted.
    quote_seconds: _Seconds = 600
    #: How long an agent's question waits.
    reply_seconds: _Seconds = 3_600
    #: How long a model may take.
    model_seconds: _Seconds = 30
    #: The first pause before a webhook is sent again.
    webhook_retry_seconds: _Seconds = 5

    def __post_init__(self) -> None:
        self.shared_variables()
        if self.smtp_url:
            self._check_mail(self.smtp_url)
        for proxy in self.trusted_proxies.split(",") if self.trusted_proxies else ():
            try:
                ip_network(proxy.strip())
            except ValueError as fault:
                raise ValueError(f"{_PREFIX}TRUSTED_PROXIES: {fault}") from None
        if self.secret_key and min(len(key.strip()) for key in self.secret_key.split(",")) < 32:
            raise ValueError(f"{_PREFIX}SECRET_KEY: each key between commas needs 32 characters")

    def _check_mail(self, smtp_url: str) -> None:
        for_mail = {"PUBLIC_URL": self.public_url, "MAIL_FROM": self.mail_from}
        if unset := [_PREFIX + name for name, value in for_mail.items() if not value]:
            raise ValueError(f"{_PREFIX}SMTP_URL also needs {' and '.join(unset)}")
        try:
            _ = urlsplit(smtp_url).port
        except ValueError:
            # The library's message could quote a part of the password.
            raise ValueError(
                f"{_PREFIX}SMTP_URL has a bad port, or a password that is not percent-encoded"
            ) from None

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
