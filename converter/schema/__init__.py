"""Fields and their types, batches, class lists and the manifest."""
