# The configuration closest to the paper's. Overrides a preset:
#     ./run.sh --preset full --config conf/paper.yaml --tag paper
# HuBERT, a BART T2U, no data augmentation, no shortcut loss in round 0, no pseudo-label filtering, four rounds.
# One difference remains: BART's attention is guided by a monotonic alignment, since plain BART needs far more data.
# Add --set t2u.bart.monotonic=false for the paper's plain BART.
rounds: 4

encoder:
  name: facebook/hubert-base-ls960
  layer: 9
  layer_norm: false

fsq:
  shortcut_loss: false

t2u:
  kind: bart

decode:
  # Round 0 emits a new unit in nearly every frame, and CTC needs targets that are shorter than its input.
  max_units_per_phone: 2

augment:
  hours: 0

guards:
  targets: false
  stop_early: false
  # This encoder is pretrained on English only.
  max_content_per: 60
