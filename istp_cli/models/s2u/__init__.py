"""Speech-to-unit (S2U) models: the tokenizer heads."""
