"""Odd requests to every operation and form of a marketplace, which must refuse them well."""
