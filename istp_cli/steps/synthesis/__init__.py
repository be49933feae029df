"""Steps that train and run the de-tokenizer."""
