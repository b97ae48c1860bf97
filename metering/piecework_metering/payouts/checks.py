"""What must hold of payouts."""

from piecework_metering.rules import Checks

CHECKS = Checks()
