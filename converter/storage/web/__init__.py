"""Fetching images from the servers of strangers."""
