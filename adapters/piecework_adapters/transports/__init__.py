"""Lets SDKs that are built on httpx or httpx2 reach the network, through the one guard only."""
