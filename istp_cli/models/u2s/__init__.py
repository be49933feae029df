"""Unit-to-speech (U2S) models: the de-tokenizers."""
