"""Choosing samples: filters, duplicates, subsets, splits and order."""
