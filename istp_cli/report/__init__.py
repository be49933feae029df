"""Rendering results as Markdown and HTML."""
