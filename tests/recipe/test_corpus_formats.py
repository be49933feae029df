"""run.sh --train_set on corpora in other formats than Kaldi's."""

import numpy as np
import soundfile

from istp_cli.kaldi.audio import read_audio
from istp_cli.kaldi.data_dir import DataDir
from tests.fixtures.corpus_formats import get_labels, write_corpus_format


def test_stage_1_imports_shards_and_manifests(recipe):
    paths = [recipe.cwd / f"{key}.wav" for key in ("a1", "a2", "b1", "c1", "d1")]
    for index, path in enumerate(paths):
        soundfile.write(path, np.random.default_rng(index).uniform(-0.5, 0.5, 16000), 16000)
    write_corpus_format("tar_shards", paths[:3], recipe.cwd / "shards")
    write_corpus_format("parquet", paths[3:4], recipe.cwd / "valid")
    write_corpus_format("nemo", paths[4:], recipe.cwd / "my test")
    sets = "--train_set 'shards/shard-{000..001}.tar' --valid_set valid --test_sets 'my test/manifest.json'"
    recipe.run_script(f"{sets} --stop_stage 1")
    options = ("--train-set", "--valid-set", "--test-set")
    data = DataDir.merge([DataDir.load(recipe.directory / recipe.get_option_values(name)[0]) for name in options])
    assert data.text == {path.stem: get_labels(path)["text"] for path in paths}
    for path, (_, samples) in zip(paths, read_audio(data.utterances), strict=True):
        assert np.array_equal(samples, soundfile.read(path, dtype="float32")[0])
