import json

import numpy as np
import pytest

from istp_cli.kaldi.table_writer import write_units

SETTINGS = ("width=32", "layers=2", "chunk=32", "dropout=0", "train.epochs=12", "train.learning_rate=1e-2")


@pytest.mark.parametrize("num_merges", [0, 6])
def test_outperforms_a_bigram_model_on_trigram_data(run_cli, tmp_path, num_merges):
    rng = np.random.default_rng(0)
    for name, utterance_count in (("train", 200), ("valid", 20)):
        sequences = [
            np.concatenate([[unit, 4, unit + 5] for unit in rng.integers(0, 4, 8)]) for _ in range(utterance_count)
        ]
        write_units(tmp_path / name, ((f"u{index}", units.repeat(2)) for index, units in enumerate(sequences)))
    overrides = [f"ulm.{setting}" for setting in (*SETTINGS, f"bpe_merges={num_merges}")]
    result = run_cli("train-ulm", tmp_path / "train", tmp_path / "lm", "--valid", tmp_path / "valid", *overrides)
    scores = json.loads(result.stdout)["held_out"]["valid"]
    assert scores["units"] == 20 * 25
    # The lower bound: 8 of an utterance's 25 units are uniform over four values.
    assert 4 ** (8 / 25) < scores["perplexity"] < 2.1
    assert scores["perplexity"] < scores["bigram_perplexity"]
    assert num_merges or scores["bigram_perplexity"] > 2.5
