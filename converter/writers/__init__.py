"""Writers: one module for each target format."""
