# The bundled model mini-en-zh: the trained tokenizer's unit ids, adapted to whisper-small. bundle.sh runs it.
encoder:
  name: openai/whisper-small
  layer: 12

s2u:
  train: {epochs: 7, batch_seconds: 60, learning_rate: 3e-3}

augment:
  hours: 1.5
