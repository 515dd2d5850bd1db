"""Folders of images with their objects, as the tools for detection read them."""
