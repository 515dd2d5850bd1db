"""Loaders for training: `ffcv`, `gluon` and `torch`. Each imports its framework only when it is used."""
