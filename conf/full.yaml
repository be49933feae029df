# The paper's models, for a thousand hours and a GPU. docs/configuration.md lists every setting.
# The paper gives no sizes or schedules. These are common ones, and were not tuned.
rounds: 4

# The paper's HuBERT is pretrained on English only. conf/paper.yaml selects it.
encoder:
  name: openai/whisper-small
  layer: 12
  layer_norm: true
  # true stores no features, and runs the encoder in every epoch.
  on_the_fly: false

s2u:
  width: 512
  layers: 6
  train: {epochs: 10, batch_seconds: 400, learning_rate: 1e-3, checkpoint_seconds: 600}

fsq:
  levels: [4, 4, 4, 4, 4, 4]
  decoder: {width: 256, layers: 2}

t2u:
  kind: bart
  bart: {width: 512, layers: 6, heads: 8}
  train: {epochs: 20, batch_seconds: 400, learning_rate: 5e-4, checkpoint_seconds: 600}

decode:
  # Round 0 emits a new unit in nearly every frame, and CTC needs targets that are shorter than its input.
  max_units_per_phone: 2

augment:
  hours: 200
  babble: 0.25
  silence: 0.2

guards:
  stop_early: true
  max_content_per: 30

eval:
  probe_hours: 20
  content: {width: 128, steps: 5000}
  prosody: {width: 128, steps: 2400}
  speaker: {width: 128, steps: 3000}
  speaker_seconds: 600
  perturbed_seconds: 1200
  perturbations: [noise, reverb, pitch, tempo, telephone, silence, gain]
  kmeans_frames: 200000

# F5-TTS's sizes, with cross-attention to the units in every layer.
u2s:
  upsampling: cross_attention
  mel: {sample_rate: 24000, fft_size: 1024, hop: 256, bins: 100}
  patch: 1
  units: {width: 512, layers: 4}
  flow: {width: 1024, layers: 22, heads: 16}
  train:
    {epochs: 100, max_steps: 1200000, batch_seconds: 100, max_seconds: 30, learning_rate: 7.5e-5, warmup: 0.02,
     weight_decay: 0.01, average: 0.9999, checkpoint_seconds: 600}

synthesis:
  vocoder: charactr/vocos-mel-24khz

# Seed-TTS's ASR models. Its speaker model must be downloaded manually: see docs/speech.md.
generation:
  pairs: 1000
  asr: openai/whisper-large-v3
  asr_zh: paraformer-zh
  speaker: microsoft/wavlm-base-plus-sv
  precision: fp32
