"""What must hold of topups."""

from piecework_metering.rules import Checks

CHECKS = Checks()
