# The overrides that `run.sh --init_model` applies to the initial model's config.
rounds: 1

s2u:
  # The consistency loss doubles the cost of a step.
  consistency_weight: 0
  train:
    {epochs: 4, min_steps: 0, max_steps: null, batch_seconds: 40, learning_rate: 1e-3, encoder_learning_rate: 3e-4,
     average: 0}

augment:
  hours: 0

guards:
  stop_early: false
  # The content probe is trained only on the adaptation data, which may be a few minutes of difficult speech.
  max_content_per: 60
