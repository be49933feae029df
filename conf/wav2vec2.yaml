# `mini` on an encoder that was fine-tuned on English: ./run.sh --preset mini --config conf/wav2vec2.yaml --tag wav2vec2
# It is strong on LibriSpeech, whose 960 h it was fine-tuned on, and learns no Mandarin tones.
text:
  sandhi: dictionary

encoder:
  name: facebook/wav2vec2-base-960h
  layer: 9
  layer_norm: false

s2u:
  train: {min_steps: 0, batch_seconds: 40, learning_rate: 2e-3, language_balance: 0.7}

fsq:
  tones: false
  decoder: {width: 128, layers: 1, kernel: 3, dropout: 0.1}

t2u:
  max_units: 1000
  drop_blank_units: false
  ctc: {slots: 4, tonal_purity: false, alignment_prior: false}
  train: {min_steps: 0, batch_seconds: 40, learning_rate: 4e-3, language_balance: 0.7}

decode:
  prior_scale: 0.1

augment: {hours: 3, babble: 0, silence: 0}

guards:
  max_content_per: 60
