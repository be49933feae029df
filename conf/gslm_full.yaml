# The data, models and grid of Kando et al. 2026, for a GPU. docs/configuration.md lists every setting.
# Hyperparameters that the paper omits, such as the learning rate, have common values and were not tuned.
encoder:
  name: facebook/hubert-base-ls960
  layer: 9

# 100 frames for each of 16,384 clusters take 4.7 GiB.
kmeans: {max_frames: 1638400}

ulm:
  width: 1024
  layers: 12
  heads: 16
  inner: 4096
  chunk: 2048
  batch: 16
  train: {epochs: 100, max_steps: 50000, learning_rate: 3e-4, checkpoint_seconds: 600}

eval:
  probe_hours: 20
  content: {width: 128, steps: 5000}

generation:
  asr: openai/whisper-large-v3
  mos: utmos
  precision: fp32

study:
  widths_ms: [20, 40, 80, 120, 160, 200, 240, 280]
  clusters: [128, 256, 512, 1024, 2048, 4096, 8192, 16384]
  # Or kind: vits, which needs no vocoder.
  voice: {kind: tacotron2, vocoder: parallel_wavegan/ljspeech_parallel_wavegan.v1}
  continuation: {prompts: 500, text_model: openai-community/gpt2-large}
  judge: {model: Qwen/Qwen2.5-7B-Instruct}
