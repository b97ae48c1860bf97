"""What the books should come to, by rules simple enough to be plainly right."""

from collections import Counter
from dataclasses import dataclass


@dataclass
class Sale:
    """A charge, or a month of a plan."""

    payer: str
    payee: str
    total: int
    refunded: int = 0

    @property
    def cut(self):
        return self.total * 15 // 100

    @property
    def cut_kept(self):
        return self.cut - (self.cut * self.refunded // self.total if self.total else 0)


@dataclass
class Hold:
    owner: str
    left: int
    budget: str | None
    #: By waiver id.
    calls: Counter
    is_open: bool = True


class Model:
    def __init__(self):
        self.sales, self.holds, self.compensations = {}, {}, {}
        #: By owner: credits and top-ups less what was taken back; and payouts less returns.
        self.funded, self.paid_out = Counter(), Counter()
        #: What is neither spent nor set aside, by the id of a budget or of a waiver.
        self.budgets, self.calls = {}, Counter()

    def held(self, owner):
        return sum(h.left for h in self.holds.values() if h.owner == owner and h.is_open)

    def compensated(self, owner):
        return sum(amount for to, amount in self.compensations.values() if to == owner)

    def available(self, owner):
        """Below zero in debt."""
        spent = sum(s.total - s.refunded for s in self.sales.values() if s.payer == owner)
        return self.funded[owner] + self.compensated(owner) - spent - self.held(owner)

    def earnings(self, owner):
        mine = [sale for sale in self.sales.values() if sale.payee == owner]
        return sum(s.total - s.refunded - s.cut_kept for s in mine) - self.paid_out[owner]

    def platform(self):
        given = sum(amount for _, amount in self.compensations.values())
        return sum(sale.cut_kept for sale in self.sales.values()) - given

    def room(self, owner, budget):
        return min(max(0, self.available(owner)), self.budgets.get(budget, float("inf")))

    def place(self, id, hold):
        if hold.left > self.room(hold.owner, hold.budget) or hold.calls - self.calls:
            return False
        self.holds[id] = hold
        self.calls -= hold.calls
        self._draw_budget(hold, hold.left)
        return True

    def raise_hold(self, id, extra):
        hold = self.holds[id]
        if hold.is_open and (extra := min(extra, self.room(hold.owner, hold.budget))) > 0:
            hold.left += extra
            self._draw_budget(hold, extra)

    def can_settle(self, postings):
        ids, drawn, waived = [each.id for each in postings], Counter(), Counter()
        for each in postings:
            drawn[each.hold_id] += each.base + each.overage
            waived[each.hold_id, each.waiver_id] += bool(each.waiver_id)
        return (
            len(set(ids) - self.sales.keys()) == len(ids)
            and all(self.holds[id].is_open and n <= self.holds[id].left for id, n in drawn.items())
            and all(n <= self.holds[id].calls[waiver] for (id, waiver), n in waived.items())
            and all(each.payer_id == self.holds[each.hold_id].owner for each in postings)
        )

    def settle(self, postings, releases):
        for each in postings:
            hold, total = self.holds[each.hold_id], each.base + each.overage
            self.sales[each.id] = Sale(each.payer_id, each.payee_id, total)
            hold.left -= total
            hold.calls -= Counter([each.waiver_id])
        for hold in map(self.holds.get, releases):
            if hold.is_open:
                hold.is_open = False
                self.calls += hold.calls
                self._draw_budget(hold, -hold.left)

    def compensate(self, id, owner, wanted, refundable_cut):
        cut = sum(sale.cut_kept for sale in self.sales.values() if sale.payer == owner)
        amount = min(wanted, (cut - refundable_cut) // 3 - self.compensated(owner))
        if amount > 0:
            self.compensations.setdefault(id, (owner, amount))
        return self.compensations.get(id, (owner, 0))[1]

    def _draw_budget(self, hold, amount):
        if hold.budget:
            self.budgets[hold.budget] -= amount
