"""Inference with stored models, and the Python API."""
