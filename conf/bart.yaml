# The paper's autoregressive T2U in every round. Overrides a preset:
#     ./run.sh --preset mini --config conf/bart.yaml --tag bart
t2u:
  kind: bart
  drop_blank_units: false
  max_units: 2000
  train: {epochs: 4, batch_seconds: 200, learning_rate: 5e-3}

decode:
  # Round 0 emits a new unit in nearly every frame, and CTC needs targets that are shorter than its input.
  max_units_per_phone: 2
