"""Connect at the fake Stripe, and what developers and the operator do there."""

from datetime import UTC, datetime

from tests.harness.stripe.fake import Refusal

_ACCOUNTS = "/v2/core/accounts"
_STATUS_EVENT = "v2.core.account[configuration.recipient].capability_status_updated"
#: Here transfers are granted only together with card payments.
_FULL_COUNTRIES = ("AU", "CA", "DE", "GB", "JP", "SG")
#: Here accounts can only be paid.
_PAYOUT_COUNTRIES = ("SV",)
_COUNTRIES = ("US", *_FULL_COUNTRIES, *_PAYOUT_COUNTRIES)


class Connect:
    """Amounts are in Stripe's minor units."""

    def __init__(self, stripe):
        self._stripe = stripe
        self._statuses = {}
        #: Lists of v2 may lag behind writes. While this is set, new accounts are not in them.
        self.is_list_stale = False
        stripe.serve(f"POST {_ACCOUNTS}", self._open)
        stripe.serve(f"GET {_ACCOUNTS}", self._list)
        stripe.serve(f"GET {_ACCOUNTS}/{{id}}", self._retrieve)
        stripe.serve("POST /v2/core/account_links", self._link)
        stripe.serve("POST /v1/transfers", self.transfer)
        stripe.serve("GET /v1/transfers", lambda asked: stripe.page("transfer", asked))
        stripe.serve("GET /v1/transfers/{transfer}", lambda _, it: stripe.get("transfer", it))
        stripe.serve("POST /v1/transfers/{id}/reversals", self._reverse_whole)
        stripe.serve("GET /v1/account", lambda _: {"id": "acct_platform", "country": "GB"})
        stripe.serve("GET /v1/balance", self._balance)

    @property
    def accounts(self):
        return self._stripe.all("v2.core.account")

    @property
    def transfers(self):
        return self._stripe.all("transfer")

    def set_status(self, account_id, status):
        """As when the developer has filled in the form, or Stripe has looked at it."""
        self._statuses[account_id] = status
        return self._stripe.emit_thin(_STATUS_EVENT, self._account(account_id))

    def close(self, account_id):
        self._statuses[account_id] = "restricted"
        self._account(account_id)["closed"] = True
        return self._stripe.emit_thin("v2.core.account.closed", self._account(account_id))

    def transfer(self, asked):
        if self._statuses.get(asked["destination"]) != "active":
            said = "The destination account lacks the transfers capability."
            raise Refusal("insufficient_capabilities_for_transfer", said)
        if asked["amount"] > self._stripe.available.get(asked["currency"], 0):
            raise Refusal("balance_insufficient", "You have insufficient available funds.")
        self._stripe.available[asked["currency"]] -= asked["amount"]
        fields = {"transfer_group": None, "amount_reversed": 0, "reversed": False, **asked}
        self._stripe.emit("transfer.created", made := self._stripe.add("transfer", "tr", **fields))
        return made

    def reverse(self, transfer_id, amount):
        """As from Stripe's dashboard."""
        transfer = self._stripe.get("transfer", transfer_id)
        transfer["amount_reversed"] += amount
        transfer["reversed"] = transfer["amount_reversed"] == transfer["amount"]
        self._stripe.available[transfer["currency"]] += amount
        return self._stripe.emit("transfer.reversed", transfer)

    def _reverse_whole(self, _, transfer_id):
        transfer = self._stripe.get("transfer", transfer_id)
        self.reverse(transfer_id, transfer["amount"] - transfer["amount_reversed"])
        return self._stripe.add("transfer_reversal", "trr", transfer=transfer_id)

    def _account(self, account_id):
        return self._stripe.get("v2.core.account", account_id)

    def _open(self, asked):
        if (country := asked["identity"]["country"].upper()) not in _COUNTRIES:
            raise Refusal("invalid_fields", "This country is not supported.")
        merchant = asked["configuration"].get("merchant", {}).get("capabilities", {})
        takes_cards = merchant.get("card_payments", {}).get("requested")
        if country in _FULL_COUNTRIES and not takes_cards:
            said = "stripe_transfers cannot be requested without card_payments."
            raise Refusal("capability_not_available_without_other_capability", said)
        if country in _PAYOUT_COUNTRIES and takes_cards:
            said = "card_payments is not available in this country."
            raise Refusal("capability_not_available_in_country", said)
        kept = {name: asked[name] for name in ("contact_email", "display_name", "metadata")}
        account = self._stripe.add("v2.core.account", "acct", closed=False, **kept)
        self._statuses[account["id"]] = "restricted"
        return account

    def _retrieve(self, asked, account_id):
        account = self._account(account_id)
        if "configuration.recipient" not in asked.get("include", ()):
            return account
        transfers = {"stripe_transfers": {"status": self._statuses[account_id]}}
        recipient = {"applied": True, "capabilities": {"stripe_balance": transfers}}
        return account | {"configuration": {"recipient": recipient}}

    def _list(self, asked):
        """Stripe's page token is opaque. Here it is a limit of 1,000 and more."""
        found = [] if self.is_list_stale else [a for a in self.accounts if not a["closed"]]
        start = max(0, asked["limit"] - 1_000)
        stop = start + min(20, self._stripe.page_items)
        following = f"{_ACCOUNTS}?limit={1_000 + stop}" if found[stop:] else None
        return {"data": found[start:stop], "next_page_url": following, "previous_page_url": None}

    def _link(self, asked):
        self._account(asked["account"])
        link = self._stripe.add("v2.core.account_link", "link", **asked)
        expiry = datetime.fromtimestamp(self._stripe.now() + 300, UTC)
        url = f"{self._stripe.url}/onboarding/{link['id']}"
        return link | {"url": url, "expires_at": f"{expiry:%Y-%m-%dT%H:%M:%S}.000Z"}

    def _balance(self, _):
        own = {self._stripe.settles_in: 0} if self._stripe.settles_in else {}
        held = own | self._stripe.available
        funds = [{"amount": amount, "currency": code} for code, amount in held.items()]
        return {"object": "balance", "available": funds, "pending": [], "livemode": False}
