"""Writing unit and feature tables: specifiers, round trips and atomicity."""

import io
import os
import sys
from pathlib import Path

import numpy as np
import pytest

from istp_cli.errors import TableError
from istp_cli.kaldi.scp import ScpTable
from istp_cli.kaldi.table_reader import read_tokens, read_units
from istp_cli.kaldi.table_writer import write_features, write_units

UNITS = {"utt2": [5, 5, 70000], "utt1": [7], "语音": []}


def load_units(spec):
    return {key: units.tolist() for key, units in read_units(spec)}


@pytest.mark.parametrize(
    ("output", "source"),
    [
        ("{}/a.txt", "{}/a.txt"),
        ("ark,t:{}/a.txt", "ark:{}/a.txt"),
        ("ark:{}/a.ark", "ark,s,cs,p:{}/a.ark"),
        ("ark,scp:{0}/a.ark,{0}/a.scp", "scp:{}/a.scp"),
        ("scp,ark,f:{0}/a.scp,{0}/a.ark", "p,scp:{}/a.scp"),
        ("ark,t,scp:{0}/a.ark,{0}/a.scp", "scp:{}/a.scp"),
    ],
)
def test_all_specifier_forms_round_trip_in_order(working_dir, output, source):
    assert write_units(output.format(working_dir), UNITS.items()) == 3
    assert list(load_units(source.format(working_dir)).items()) == list(UNITS.items())
    assert read_tokens(source.format(working_dir)) == {"utt1": ["7"], "utt2": ["5", "5", "70000"], "语音": []}


@pytest.mark.parametrize("spec", ["-", "ark:-", "ark,t:-"])
def test_round_trips_through_stdout_and_stdin(spec, capsysbinary, monkeypatch):
    write_units(spec, UNITS.items())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(capsysbinary.readouterr().out)))
    assert load_units(spec) == UNITS


def test_empty_ark_and_scp_round_trip():
    assert write_units("ark,scp:a.ark,a.scp", []) == 0
    assert (load_units("ark:a.ark"), load_units("scp:a.scp"), len(ScpTable("a.scp"))) == ({}, {}, 0)


def test_writes_to_named_pipe_without_replacing_it():
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_units("pipe", [("a", [1, 2])])
        assert reader.read() == b"a 1 2\n"


@pytest.mark.parametrize("spec", ["scp:a", "ark,scp:a", "ark,scp:a,a", "ark,scp:-,a", "ark,x:a", "ark:", "."])
def test_rejects_invalid_write_specifiers(working_dir, spec):
    with pytest.raises(TableError):
        write_units(spec, UNITS.items())
    assert not list(working_dir.iterdir())


@pytest.mark.parametrize("spec", ["ark,scp:a.ark,a.scp", "ark,t:-"])
def test_failed_write_preserves_existing_table(working_dir, capsys, spec):
    write_units("ark,scp:a.ark,a.scp", UNITS.items())
    with pytest.raises(TableError, match="cannot write b"):
        write_units(spec, [("a", [1]), ("b", [0.5])])
    assert load_units("scp:a.scp") == UNITS
    assert sorted(path.name for path in working_dir.iterdir()) == ["a.ark", "a.scp"]
    assert not capsys.readouterr().out


def test_rewrites_table_in_place():
    write_units("ark,scp:a.ark,a.scp", UNITS.items())
    write_units("ark,scp:a.ark,a.scp", ((key, units[:1]) for key, units in read_units("scp:a.scp")))
    assert load_units("scp:a.scp") == {"utt2": [5], "utt1": [7], "语音": []}


def test_scp_stores_absolute_ark_path_with_symlinks_resolved(monkeypatch):
    Path("real").mkdir()
    Path("latest").symlink_to("real")
    write_units("ark,scp:latest/a.ark,latest/a.scp", UNITS.items())
    Path("latest").unlink()
    monkeypatch.chdir("real")
    assert load_units("scp:a.scp") == UNITS


def test_rejects_features_with_nan():
    with pytest.raises(TableError, match="cannot write a: it contains NaN"):
        write_features("ark:a.ark", [("a", np.array([[0, np.nan]]))])
