"""Samples as loose files, in a folder or a tar."""

FOLDER_MANIFEST = ".converter.json"
"""Hidden, so that other tools do not take it for data."""
