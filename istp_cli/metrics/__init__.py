"""Metrics on token sequences, with bootstrap confidence intervals. No module here reads files or imports torch."""
