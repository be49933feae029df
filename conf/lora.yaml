# Fine-tunes all of whisper-small through LoRA, with the unit ids unchanged:
#     ./run.sh --preset mini --init_model mini-en-zh --config conf/lora.yaml --tag lora
# It needs a GPU. Its settings are untuned, and it has run only for a few steps on a CPU.
encoder:
  name: openai/whisper-small
  layer: 12
  layer_norm: true
  trainable_layers: 12
  lora_rank: 32

s2u:
  consistency_weight: 0.2
  spectral_augment: {enabled: true}
  train: {epochs: 20, batch_seconds: 200, learning_rate: 2e-3, encoder_learning_rate: 1e-3, checkpoint_seconds: 600}

augment:
  hours: 12
