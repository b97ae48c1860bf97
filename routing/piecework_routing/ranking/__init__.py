"""Ranking: choosing among the listings that offer one capability."""
