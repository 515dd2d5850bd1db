"""`--map` as a part of a plan."""
