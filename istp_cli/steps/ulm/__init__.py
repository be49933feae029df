"""Steps that train and run unit language models."""
