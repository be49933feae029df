"""Neural networks, their registry and their stored format."""
