"""The study of unit width and vocabulary size, with generative spoken language models (GSLM)."""
