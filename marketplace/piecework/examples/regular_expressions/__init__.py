"""Pay by outcome: one seller writes a regular expression, and another's checker runs it."""
