"""apify"""
