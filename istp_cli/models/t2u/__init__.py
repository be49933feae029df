"""Text-to-unit (T2U) models."""
