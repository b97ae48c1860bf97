"""Who trades and what is on offer: accounts, the dictionary and the catalog."""
