"""Steps that score tokenizers and generated speech."""
