"""What must hold of refunds."""

from piecework_metering.rules import Checks

CHECKS = Checks()
