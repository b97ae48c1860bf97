"""A seeded fuzzer of the readers of documents, the mappings and the importers."""
