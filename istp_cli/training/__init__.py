"""The training loop that every model shares, with its sampler, checkpoints and logging."""
