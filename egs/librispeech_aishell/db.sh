# shellcheck shell=bash
# Corpus paths. Write an absolute path after :- or set a variable of the same name in the environment.
# `mini` needs LIBRISPEECH, AISHELL, ARCTIC and VCTK. It trains on COMMONVOICE_ZH and tests on VOICEBANK if they are set.
# `full` downloads the first two if they are empty, and uses AISHELL2, ARCTIC, VCTK and EMILIA if they are set.

LIBRISPEECH=${LIBRISPEECH:-} # contains dev-clean/ and train-*/
AISHELL=${AISHELL:-}         # data_aishell: contains transcript/ and wav/
AISHELL2=${AISHELL2:-}       # contains iOS/data/
ARCTIC=${ARCTIC:-}           # contains cmu_us_*_arctic/
VCTK=${VCTK:-}               # contains txt/, and wav48/ or wav48_silence_trimmed/
EMILIA=${EMILIA:-}           # contains EN/ and ZH/, or raw/ with them; the de-tokenizers of `full` train on it

COMMONVOICE_ZH=${COMMONVOICE_ZH:-} # zh-CN of any Common Voice release: contains clips/, train.tsv, dev.tsv and test.tsv
VOICEBANK=${VOICEBANK:-}           # VoiceBank-DEMAND: contains clean_trainset_28spk_wav/, *_testset_wav/ and *_txt/
