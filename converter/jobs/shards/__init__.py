"""DEST as a set of shards. A shard is one complete dataset of the set, with its side files."""
