"""ESPnet's unit extraction: its S3PRL front end writes a feature ark, which is then labeled with 500 centroids.

This module runs in ESPnet's environment. ESPnet's wheel has no recipe scripts, so the loop is reimplemented here.
"""

from pathlib import Path
from unittest.mock import patch

from harness import Workload


def setup_espnet(data_dir: str, encoder_name: str, layer: int) -> Workload:
    """Return a workload that dumps and labels features, and returns the feature table's specifier.

    Args:
        data_dir: A data directory whose wav.scp lists 16 kHz files.
        encoder_name: A wav2vec 2.0 model's Hugging Face name or directory.
        layer: The encoder layer.
    """
    import kaldiio
    import numpy as np
    import soundfile
    import torch
    from espnet2.asr.frontend.s3prl import S3prlFrontend

    # The constructor imports g2p_en, which would download NLTK data that this front end does not use.
    patch("nltk.download").start()
    frontend_config = {"upstream": "hf_wav2vec2_custom", "path_or_url": encoder_name}
    frontend = S3prlFrontend(fs=16000, frontend_conf=frontend_config, layer=layer).eval()
    centroids = np.random.default_rng(0).standard_normal((frontend.output_size(), 500), np.float32)

    @torch.inference_mode()
    def dump_and_label_features() -> str:
        with kaldiio.WriteHelper(f"ark,scp:{data_dir}/espnet.ark,{data_dir}/espnet.scp") as writer:
            for line in Path(data_dir, "wav.scp").read_text(encoding="utf-8").splitlines():
                key, path = line.split(maxsplit=1)
                samples = torch.from_numpy(soundfile.read(path, dtype="float32")[0])
                # S3PRL repeats the last frame to get one frame per 320 samples. The repeat is dropped.
                num_frames = (len(samples) - 400) // 320 + 1
                writer(key, frontend(samples[None], torch.tensor([len(samples)]))[0][0, :num_frames].numpy())
        with Path(data_dir, "labels").open("w") as label_file:
            for key, features in kaldiio.ReadHelper(f"scp:{data_dir}/espnet.scp"):
                print(key, *((centroids**2).sum(axis=0) - 2 * features @ centroids).argmin(axis=1), file=label_file)
        return f"scp:{data_dir}/espnet.scp"

    return dump_and_label_features
