"""What raw columns mean: splits, types, image or mask, label and classes. Decided once, for all sources."""
