"""Files in folders, wherever they lie: on a disk, behind a URL, or in a zip or tar."""
