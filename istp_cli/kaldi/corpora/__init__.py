"""Corpora in other formats than Kaldi's: audio directories, JSONL manifests, Parquet and WebDataset shards."""
