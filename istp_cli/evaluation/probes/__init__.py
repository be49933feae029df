"""Small networks that measure what units encode."""
