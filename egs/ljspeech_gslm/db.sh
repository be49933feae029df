# shellcheck shell=bash
# Corpus paths. Write an absolute path after :- or set a variable of the same name in the environment.
# `mini` needs all three. `full` downloads the first two if they are empty.

LIBRISPEECH=${LIBRISPEECH:-} # contains dev-clean/ and train-*/
LJSPEECH=${LJSPEECH:-}       # contains metadata.csv and wavs/
ARCTIC=${ARCTIC:-}           # contains cmu_us_slt_arctic/
