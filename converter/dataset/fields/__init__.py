"""The fields that `--field`, `--classes` and their like make."""
