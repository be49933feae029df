# The study on five hours of LibriSpeech and one ARCTIC speaker, on two cores. docs/configuration.md lists every setting.
encoder:
  name: facebook/wav2vec2-base-960h
  layer: 9

kmeans: {max_frames: 200000, iterations: 20}

u2s:
  mel: {sample_rate: 16000, fft_size: 768, hop: 256, bins: 80}
  durations: {layers: 4}
  flow: {width: 192, layers: 2}
  train: {epochs: 25, batch_seconds: 20}

synthesis: {steps: 8, guidance: 1, temperature: 0.3}

# Chosen on the validation set. With longer chunks there are too few steps to beat a bigram model at 80 ms.
ulm:
  width: 96
  inner: 256
  dropout: 0
  chunk: 64
  batch: 16
  train: {epochs: 12, max_steps: 2400, learning_rate: 5e-3, weight_decay: 0.3}

study:
  widths_ms: [20, 40, 80]
  clusters: [128, 1024]
  # With the grid, these are the settings whose bitrates the paper gives.
  bitrate_only: [N20_K256, N40_K256, N80_K4096, N120_K4096, N280_K128]
  voice: {utterances: 50}
  continuation: {at_least: 2, prompts: 20, temperatures: [0.4, 0.6, 0.8, 1.0]}
  judge: {pairs: 20}
