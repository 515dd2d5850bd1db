"""Executing a reading of a folder: match files, parse, join. Every guess is made in `detect`."""
