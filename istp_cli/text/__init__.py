"""The text front end: text normalization and grapheme-to-phoneme (G2P) conversion."""
