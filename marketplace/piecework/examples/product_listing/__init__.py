"""A product listing from four sellers: select, write the copy, draw a banner, answer buyers."""
