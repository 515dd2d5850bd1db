"""Fuzzing of the binary parsers. See docs/verify.md."""
