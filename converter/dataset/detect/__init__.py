"""Every guess about a dataset. Nothing outside this package holds a list of likely names."""
