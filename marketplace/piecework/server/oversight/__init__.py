"""Oversight of sellers: moderation, field reviews, ratings, trials and activity."""
