"""Readers: a format in, raw columns out, with only what the format itself states."""
