"""Small utilities with no dependency on the other layers."""
