import numpy as np
import torch
from transformers import Wav2Vec2FeatureExtractor, WavLMForXVector

from istp_cli.evaluation.scorers.speaker_embedding import load_speaker_embedder


def test_x_vector_embedding_matches_transformers(tmp_path, data_factory):
    sizes = {"tdnn_dim": [8] * 5, "xvector_output_dim": 6}
    config = data_factory.save_encoder(tmp_path, "WavLM", initializer_range=0.5, **sizes).config
    model = WavLMForXVector(config).eval()
    model.save_pretrained(tmp_path)
    Wav2Vec2FeatureExtractor(do_normalize=False).save_pretrained(tmp_path)
    waveform = np.random.default_rng(0).normal(size=8000).astype("f")
    with torch.inference_mode():
        expected = model(torch.from_numpy(waveform)[None]).embeddings[0]
        np.testing.assert_allclose(load_speaker_embedder(str(tmp_path))(waveform), expected, rtol=1e-4)
