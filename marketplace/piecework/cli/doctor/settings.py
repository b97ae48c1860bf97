"""Health checks that need only the server's settings."""

import re
import smtplib
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path

from msgspec.structs import fields

from piecework.cli.doctor.results import CheckResult, fault, ok, skipped, warning
from piecework.cli.doctor.stripe import check_stripe
from piecework.server.accounts import mail
from piecework.server.settings import Settings, needs_extra
from piecework_schemas.errors import InvalidRequest

#: Replace a required setting that is wrong or missing, so that the others can still be read.
PLACEHOLDERS = {
    "PIECEWORK_DATABASE_URL": "postgresql://unset",
    "PIECEWORK_NATS_URL": "unset",
    "PIECEWORK_OPERATOR_KEY": "unset" * 8,
}


def read_settings(environment: Mapping[str, str], home: Path) -> tuple[Settings, list[CheckResult]]:
    """Report every invalid setting, where the server would stop at the first."""
    key = environment.get("PIECEWORK_OPERATOR_KEY") or PLACEHOLDERS["PIECEWORK_OPERATOR_KEY"]
    place = {"PIECEWORK_HOME": str(home.absolute())}
    given = {**environment, **place, "PIECEWORK_OPERATOR_KEY": key}
    faults: list[CheckResult] = []
    for _ in fields(Settings):
        try:
            return Settings.from_environment(given), faults or [ok("Settings", "All can be read.")]
        except InvalidRequest as refusal:
            faults.append(fault("Settings", refusal.detail))
            if not (named := re.findall(r"PIECEWORK_\w+", refusal.detail)):
                break
            given |= {name: PLACEHOLDERS.get(name, "") for name in named}
    return Settings.from_environment(PLACEHOLDERS | place), faults


def check_optional_parts(settings: Settings) -> Iterator[CheckResult]:
    yield from check_stripe(settings)
    yield _mail(settings)
    yield _models(settings)
    if settings.allow_private_endpoints:
        yield warning(
            "Endpoints",
            "Any seller can make this server call addresses on your private network. "
            "Before strangers sell here, unset PIECEWORK_ALLOW_PRIVATE_ENDPOINTS.",
        )


def _mail(settings: Settings) -> CheckResult:
    if not settings.smtp_url:
        return skipped("Mail", "PIECEWORK_SMTP_URL is not set, so nobody gets resets or notices.")
    try:
        with mail.connect(settings.smtp_url):
            return ok("Mail", "The SMTP server lets this one in. No mail was sent.")
    except smtplib.SMTPAuthenticationError:
        cause = "it refuses the user name or the password. Percent-encode their punctuation"
    except OSError as error:
        cause = str(error).rstrip(".")
    return fault("Mail", f"The server in PIECEWORK_SMTP_URL cannot be used: {cause}.")


def _models(settings: Settings) -> CheckResult:
    """No model is called, since that may cost money."""
    judge = None if settings.judge_model == "off" else settings.judge_model
    is_local = settings.embedding_model == "local"
    names = [settings.model, judge, None if is_local else settings.embedding_model]
    if is_local and not find_spec("onnxruntime"):
        return fault("Models", needs_extra("The local one", "embeddings"))
    has_endpoint = settings.model_url or settings.model_key
    if any(names) and not has_endpoint:
        return fault("Models", "Set PIECEWORK_MODEL_URL, or PIECEWORK_MODEL_KEY to use OpenAI.")
    if has_endpoint and not any(names):
        return warning("Models", "An endpoint is set, but no model. Set PIECEWORK_MODEL.")
    if named := [each for each in (*names[:2], settings.embedding_model) if each]:
        return ok("Models", f"Set, and not tried: {', '.join(named)}.")
    return skipped("Models", "None is set, so goals and searches go by words.")
