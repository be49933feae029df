"""Unit language models."""
