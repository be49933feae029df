# Half an hour of synthetic speech, in minutes on two cores. docs/configuration.md lists every setting.
rounds: 4

encoder:
  name: openai/whisper-base
  layer: 6
  layer_norm: true

s2u:
  width: 192
  layers: 2
  train: {epochs: 5, batch_seconds: 20, learning_rate: 2e-3}

fsq:
  decoder: {width: 256, layers: 2, kernel: 1, dropout: 0}

t2u:
  kind: ctc
  drop_blank_units: true
  ctc: {width: 128, layers: 2, slots: 3, dropout: 0, purity: 6, tonal_purity: true, alignment_prior: true}
  train: {epochs: 4, batch_seconds: 20, learning_rate: 4e-3}

decode:
  blank_penalty: -1.0
  prior_scale: 0.1

eval:
  content: {steps: 300}
  prosody: {steps: 150}
  speaker: {steps: 100}
  perturbed_seconds: 40
  kmeans_frames: 30000

u2s:
  upsampling: durations
  mel: {sample_rate: 16000, fft_size: 768, hop: 256, bins: 80}
  units: {width: 192, layers: 2}
  durations: {width: 192, layers: 4}
  flow: {width: 192, layers: 2}
  train: {epochs: 10, batch_seconds: 15, language_balance: 0, learning_rate: 3e-3}

synthesis: {steps: 8, guidance: 1, temperature: 0.3}

generation:
  pairs: 16
