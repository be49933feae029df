# The bundled model mini-en-zh-fast: the trained tokenizer, fine-tuned on its T2U's pseudo-labels.
# bundle.sh runs it.
encoder:
  name: openai/whisper-base
  layer: 6

s2u:
  train: {epochs: 4, batch_seconds: 60, learning_rate: 1.5e-3}

augment:
  hours: 1.5
