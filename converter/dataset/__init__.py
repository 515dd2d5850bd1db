"""From a SOURCE and its options to samples."""
