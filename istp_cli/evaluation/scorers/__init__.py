"""Pretrained models that score speech and text."""
