"""Layers and torch utilities that the models share."""
