"""The pipeline's steps: read tables, run a model, write tables."""
