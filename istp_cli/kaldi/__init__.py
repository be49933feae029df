"""Kaldi tables, data directories and audio I/O. Other layers import the top-level modules."""
