# Richer tokens. Overrides a preset:
#     ./run.sh --preset mini --config conf/rich.yaml --tag rich
# More units, which also encode phone duration and pitch, at some cost in consistency.
prosody:
  marks: true

# Keep rare units in the pseudo-labels, for a higher codebook usage.
t2u:
  ctc: {purity: 3}
decode:
  prior_scale: 0.8
  blank_penalty: -0.3

# The larger vocabulary needs more epochs than one round has, all on clean speech, so each round is warm-started.
loop:
  weights: previous
augment:
  hours: 0

guards:
  # The content probe has few examples of each unit, so its error rate is higher.
  max_content_loss: 3
