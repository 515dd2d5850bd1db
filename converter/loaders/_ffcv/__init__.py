"""What stands behind `converter.loaders.ffcv`. Importing any module here imports ffcv."""
