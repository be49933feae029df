"""Decoding of pseudo-labels."""

import json

from istp_cli.kaldi.tables import read_table
from istp_cli.steps.tokenizer import decode_t2u


def test_identical_transcripts_are_in_one_shard(monkeypatch):
    monkeypatch.setattr(decode_t2u, "SHARD_CHARACTERS", 3)
    assert list(decode_t2u._split_into_shards({"a": "x y", "b": "z z", "c": "x y"})) == [["a", "c"], ["b"]]


def test_counts_and_excludes_outputs_at_the_length_limit(experiment_runner, monkeypatch):
    from istp_cli.models.t2u.bart import BartT2U

    generate = BartT2U.generate
    monkeypatch.setattr(
        BartT2U,
        "generate",
        lambda self, phones, decode: [
            (units, length < 10)
            for (units, _), length in zip(generate(self, phones, decode), phones.lengths, strict=True)
        ],
    )
    experiment_runner("train-t2u", "--round", 0, "t2u.kind=bart", "t2u.train.max_steps=2")
    experiment_runner("decode-t2u", "--round", 0, "--beam", 2)
    capped_keys = {
        key
        for key, line in read_table(next(experiment_runner.root.glob("dump/*/train/phones"))).items()
        if len(line.split()) >= 10
    }
    stats = json.loads((experiment_runner.exp_dir / "round0/train/pseudo.fingerprint").read_text())["facts"]
    assert stats["left out at the length cap"] == len(capped_keys) > 0
    experiment_runner("train-s2u-ctc", "--round", 1, "s2u.train.max_steps=1", "s2u.train.max_left_out=100")
    exclusions = read_table(experiment_runner.exp_dir / "round1/s2u/left_out")
    assert {key for key, reason in exclusions.items() if "length cap" in reason} == capped_keys
