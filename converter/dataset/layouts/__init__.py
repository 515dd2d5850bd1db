"""Layouts: how a tree of loose files makes a table. `table.py` lists them."""
