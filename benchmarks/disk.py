"""What a tiny paid call stores, by table and index: as written, and once its payloads expired.

Usage: python -m benchmarks.disk [CALLS]
"""
