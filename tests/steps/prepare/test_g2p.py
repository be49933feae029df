"""Phone tables and lexicons in an experiment."""

import json

from istp_cli import load_tokenizer
from istp_cli.kaldi.tables import read_table

SHORT_TRAINING = ("s2u.train.max_steps=3", "t2u.train.max_steps=3")


def test_phones_table_replaces_the_frontend(create_experiment, data_factory, tmp_path):
    data_dirs = {
        name: data_factory.write_corpus(tmp_path / name, 4, name[:2], seed)
        for seed, name in enumerate(("train", "valid", "test"))
    }
    for data_dir in data_dirs.values():
        keys = read_table(data_dir / "text")
        (data_dir / "phones").write_text("".join(f"{key} м ɪ r\n" for key in keys))
        (data_dir / "text").write_text("".join(f"{key} мир\n" for key in keys))
    runner = create_experiment(*SHORT_TRAINING, **data_dirs)
    runner.prepare_data()
    runner.run_round(0)
    assert json.loads((runner.exp_dir / "round0/t2u/config.json").read_text())["phones"] == ["r", "ɪ", "м"]
    assert load_tokenizer(runner.exp_dir / "round0").encode_text("м ɪ")


def test_lexicon_overrides_the_frontend_and_is_stored_with_the_model(create_experiment, tmp_path):
    (tmp_path / "lexicon.txt").write_text("see M EY1\n")
    runner = create_experiment(*SHORT_TRAINING, f"data.lexicon={tmp_path / 'lexicon.txt'}")
    runner.prepare_data()
    runner.run_round(0)
    assert "IY1" not in next(runner.root.glob("dump/*/train/phones")).read_text()
    (tmp_path / "lexicon.txt").unlink()
    tokenizer = load_tokenizer(runner.exp_dir / "round0")
    assert tokenizer.encode_text("see") == tokenizer.encode_text("may")
