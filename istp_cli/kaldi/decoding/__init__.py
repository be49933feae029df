"""Audio decoding behind `kaldi.audio`: containers, headers, truncation checks, downmixing and resampling."""
