"""The operator's own site: its name, logo and contact, its terms, and the consent to them."""

import re
from datetime import datetime
from typing import Annotated, Literal
from zlib import crc32

from msgspec import UNSET, Meta, Struct, UnsetType

from piecework_schemas.names import Label, LegalText, PostalAddress, Title
from piecework_schemas.presentation import Icon

#: The words by which errors and pages send their reader to the operator.
_ASKS_OPERATOR = re.compile(
    r"\b(?:(?:ask|tell) (?:the|its) operator\b|the operator(?= has (?:suspended|not admitted)))",
    re.IGNORECASE,
)
_EMAIL = re.compile(r"[\w.+'-]+@[\w-]+(?:\.[\w-]+)+")
_WEB_ADDRESS = re.compile(r"https?://[^\s<>\"]+")

_CONTACT = Meta(description="How to reach the operator, such as an email address or a URL.")
_MARKDOWN = Meta(description="In Markdown.")
_ISSUER = Meta(description="Of the issuer of receipts and statements.")

ConsentSource = Literal["web_sign_up", "api_sign_up", "invitation", "web", "api"]


class Site(Struct, frozen=True, kw_only=True):
    """Who runs this marketplace, and on what terms."""

    name: str = "Piecework"
    contact: Annotated[str | None, _CONTACT] = None
    logo: Annotated[str | None, Meta(description="A PNG image, as a `data:` URL.")] = None
    legal_name: Annotated[str | None, _ISSUER] = None
    address: Annotated[str | None, _ISSUER] = None
    tax_id: Annotated[str | None, _ISSUER] = None
    terms: Annotated[str | None, _MARKDOWN] = None
    privacy: Annotated[str | None, _MARKDOWN] = None
    terms_version: Annotated[
        int, Meta(description="It starts at 0, and rises with each change of `terms` or `privacy`.")
    ] = 0

    @property
    def issuer(self) -> str:
        return self.legal_name or self.name

    @property
    def needs_consent(self) -> bool:
        return bool(self.terms or self.privacy)

    @property
    def logo_path(self) -> str | None:
        """It changes with the logo, so browsers may cache it."""
        return self.logo and f"/v1/site/logo?v={crc32(self.logo.encode()):x}"

    @property
    def contact_url(self) -> str | None:
        """Where a link to the contact leads. A telephone number, for one, has no link."""
        if web := _WEB_ADDRESS.search(self.contact or ""):
            return web[0]
        email = _EMAIL.search(self.contact or "")
        return f"mailto:{email[0]}" if email else None

    def with_contact(self, text: str) -> str:
        """Adds the contact where the text says to ask or tell the operator."""
        if not self.contact or f"({self.contact})" in text:
            return text
        return _ASKS_OPERATOR.sub(lambda words: f"{words[0]} ({self.contact})", text, count=1)


class SiteChange(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What is left out stays as it is, and null removes it."""

    name: Title | UnsetType | None = UNSET
    contact: Annotated[Label | UnsetType | None, _CONTACT] = UNSET
    logo: Icon | UnsetType | None = UNSET
    legal_name: Annotated[Label | UnsetType | None, _ISSUER] = UNSET
    address: Annotated[PostalAddress | UnsetType | None, _ISSUER] = UNSET
    tax_id: Annotated[Title | UnsetType | None, _ISSUER] = UNSET
    terms: Annotated[LegalText | UnsetType | None, _MARKDOWN] = UNSET
    privacy: Annotated[LegalText | UnsetType | None, _MARKDOWN] = UNSET
    terms_version: Annotated[
        int | UnsetType,
        Meta(description="If given, the change is refused unless this is the current version."),
    ] = UNSET


class Terms(Struct, frozen=True):
    """One version of the terms and the privacy policy. It never changes."""

    version: int
    terms: str | None
    privacy: str | None
    published_at: datetime


class ConsentRequest(Struct, frozen=True, forbid_unknown_fields=True):
    """Accepts the terms and the privacy policy."""

    terms_version: Annotated[int, Meta(description="The current one, from `GET /v1/site`.")]


class Consent(Struct, frozen=True):
    """An account's acceptance of one version of the terms."""

    terms_version: int
    accepted_at: datetime
    source: ConsentSource
    member_id: Annotated[str, Meta(description="The member who joined, or else the account's id.")]


class SetupStep(Struct, frozen=True):
    """One step on the way from a new marketplace to its first outside customer."""

    name: str
    title: str
    done: bool
    advice: Annotated[str, Meta(description="How to do it.")]
    page: Annotated[str | None, Meta(description="The web app's page for it.")] = None


class SetupChecklist(Struct, frozen=True):
    """The operator's first steps, in order."""

    steps: list[SetupStep]
