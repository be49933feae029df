# Twelve hours of real speech on two cores. docs/configuration.md lists every setting.
rounds: 4

encoder:
  name: openai/whisper-small
  layer: 12
  layer_norm: true

s2u:
  width: 256
  layers: 2
  train: {epochs: 4, min_steps: 1500, batch_seconds: 100, learning_rate: 3e-3}

fsq:
  # With a kernel of 1, each code represents one phone or for the blank.
  decoder: {width: 256, layers: 2, kernel: 1, dropout: 0}

t2u:
  kind: ctc
  drop_blank_units: true
  ctc: {width: 160, layers: 2, slots: 3, dropout: 0, purity: 6, tonal_purity: true, alignment_prior: true}
  # For t2u.kind=bart.
  bart: {width: 128, layers: 2, heads: 4}
  train: {epochs: 2, min_steps: 700, batch_seconds: 100, learning_rate: 5e-3}

decode:
  # Favor few, frequent units per phone: this much speech is too little to learn finer distinctions.
  blank_penalty: -1.0
  prior_scale: 0

augment:
  hours: 2
  babble: 0.25
  silence: 0.2

guards:
  max_content_per: 30

eval:
  speaker_seconds: 180
  perturbed_seconds: 60
  perturbations: [noise, reverb, pitch, tempo, telephone, silence, gain]

u2s:
  upsampling: durations
  # The corpora have no energy above 8 kHz.
  mel: {sample_rate: 16000, fft_size: 768, hop: 256, bins: 80}
  train: {epochs: 14, batch_seconds: 40, language_balance: 0, average: 0.998}

# Chosen on the validation set. With a flow model this small, a higher temperature adds more noise than detail.
synthesis: {steps: 8, guidance: 1, temperature: 0.3}

generation:
  pairs: 60
