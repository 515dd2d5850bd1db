"""What converter can tell about a dataset without changing it."""
