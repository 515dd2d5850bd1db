"""Parsers of annotation files. Each turns one file's text into rows, and knows nothing of folders."""
