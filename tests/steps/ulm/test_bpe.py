from istp_cli.kaldi.table_reader import read_units


def test_bpe_compresses_losslessly_and_rejects_invalid_inputs(run_cli, tmp_path):
    model_path = tmp_path / "bpe.model"
    test_table = tmp_path / "test"
    (tmp_path / "train").write_text("".join(f"u{index} {'7 7 300 2 ' * 900}\n" for index in range(3)))
    test_table.write_text("a 7 300 300 2 7 300 2 55 56\nb\nc 0\n")
    run_cli("train-bpe", tmp_path / "train", model_path, "--merges", 3)
    run_cli("bpe", model_path, test_table, tmp_path / "tokens")
    assert len(dict(read_units(tmp_path / "tokens"))["a"]) <= 6
    decoded_table = run_cli("bpe", model_path, tmp_path / "tokens", "ark,t:-", "--decode").stdout
    assert " ".join(decoded_table.split()) == "a 7 300 2 7 300 2 55 56 b c 0"
    test_table.write_text("late 301\n")
    assert "late has unit 301" in run_cli("bpe", model_path, test_table, "ark,t:-", expect_failure=True).stderr
    assert "not a BPE model" in run_cli("bpe", test_table, test_table, "ark,t:-", expect_failure=True).stderr
