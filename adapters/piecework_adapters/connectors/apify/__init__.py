"""Actors that run on Apify."""
