"""Fuzzing of the binary parsers. See docs/architecture.md."""
