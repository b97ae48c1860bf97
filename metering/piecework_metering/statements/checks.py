"""What must hold of statements."""

from piecework_metering.rules import Checks

CHECKS = Checks()
