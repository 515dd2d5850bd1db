"""Giving raw columns their types, in the same way for every container."""
