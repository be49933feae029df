"""Steps that precede training: configuration, data checks, phones and features."""
