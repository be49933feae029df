"""The step graph, fingerprints, sharding and output checks."""
