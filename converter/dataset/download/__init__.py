"""`--download`. The view chooses and orders rows that hold links, and only then are those fetched."""
