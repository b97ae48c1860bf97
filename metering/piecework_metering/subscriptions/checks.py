"""What must hold of subscriptions."""

from piecework_metering.rules import Checks

CHECKS = Checks()
