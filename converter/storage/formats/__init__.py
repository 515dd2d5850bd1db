"""Byte layouts alone, shared by reading and writing."""
