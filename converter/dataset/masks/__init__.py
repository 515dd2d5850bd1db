"""Masks hold class ids: one mapping for each mask field, over all SOURCEs and splits."""
