# The study on synthetic speech, in minutes on two cores. docs/configuration.md lists every setting.
encoder:
  name: facebook/wav2vec2-base-960h
  layer: 6

kmeans: {iterations: 15}

u2s:
  mel: {sample_rate: 16000, fft_size: 768, hop: 256, bins: 80}
  units: {width: 128, layers: 2}
  durations: {width: 192, layers: 3}
  flow: {width: 128, layers: 1}
  train: {epochs: 16, batch_seconds: 15, learning_rate: 3e-3}

synthesis: {steps: 4, guidance: 0.5, temperature: 0.3}

ulm:
  width: 96
  inner: 256
  dropout: 0
  chunk: 64
  train: {epochs: 5, learning_rate: 5e-3, weight_decay: 0.3}

eval:
  content: {steps: 200}

study:
  widths_ms: [40, 80]
  clusters: [64, 256]
  voice: {settings: [N40_K256, N80_K256], utterances: 12}
  continuation: {at_least: 2, prompts: 8, prompt_seconds: 1, seconds: 3, temperatures: [0.4, 0.7, 1.0]}
  judge: {pairs: 8}
  listening_items: 8
