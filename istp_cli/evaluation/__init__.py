"""Evaluation of tokenizers and generated speech. All systems get the same utterances, splits and probe budget."""
