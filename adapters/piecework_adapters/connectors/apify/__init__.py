"""The connector for Apify actors."""
