"""Recognition of other tools' text formats."""

import pytest

from istp_cli.errors import TableError
from istp_cli.kaldi.data_dir import DataDir
from istp_cli.kaldi.table_reader import read_tokens, read_units
from istp_cli.kaldi.tables import read_table


def load_units(spec):
    return {key: units.tolist() for key, units in read_units(spec)}


@pytest.mark.parametrize("read_fn", [load_units, read_tokens])
@pytest.mark.parametrize(
    ("name", "content", "format_name"),
    [
        *(
            ("units", content, "CSV")
            for content in (
                *("u1,1,1,2\nu2,3\n", "u1, 1, 1, 2", "u1,1 1 2\nu2,3 4", 'id,units\nu1,"1 1 2"', "u1;1;2", "u1|1 1 2"),
                *("u1 1,1,2", "u1 7\nu2 1, 1, 2", "u1 [1, 1, 2]", "u1" + ",12" * 1000),
            )
        ),
        ("train.km", "12 7 7\n15 3", "fairseq"),
        ("units.txt", "71 71 12\n5 5 5 3\n9 4", "fairseq"),
        ("units.txt", "71 12\n71 3", "fairseq"),
        ("units.txt", "{'audio': 'a.wav', 'hubert': '1 2'}", "Python dictionaries"),
    ],
    ids=lambda value: value[:20],
)
def test_names_the_format_of_a_foreign_unit_table(write_file, read_fn, name, content, format_name):
    with pytest.raises(TableError, match=rf"{name}:\d: .*{format_name}"):
        read_fn(write_file(name, content))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("espnet.km", "utt1 7 7\nutt2 3"),
        ("units", "1 1 2\n2 2 3\n10 10"),
        ("units", "9 1 2\n3 4"),
        ("units", "take,1 7\ntake,2 8"),
        ("units", "a,b 7\nc|0001 8"),
        ("units", "u1 1,7 2,7\nu2 3,4"),
    ],
)
def test_reads_kaldi_tables_that_resemble_foreign_formats(write_file, name, content):
    expected = {key: tokens for key, *tokens in map(str.split, content.splitlines())}
    assert read_tokens(write_file(name, content)) == expected


@pytest.mark.parametrize(
    ("content", "format_name"),
    [("a|In 1450, he|In fourteen fifty, he\nb|Yes|Yes\n", "LJSpeech"), ("a|你好", "LJSpeech"), ("a,hi there", "CSV")],
)
def test_names_the_format_of_delimited_transcripts(write_data_dir, content, format_name):
    directory = write_data_dir("a one.wav\nb one.wav", text=content)
    with pytest.raises(TableError, match=f"text:1: .*{format_name}"):
        DataDir.load(directory)
    with pytest.raises(TableError, match=f"text:1: .*{format_name}"):
        read_table(directory / "text", allow_empty=True)


def test_loads_a_data_directory_whose_keys_contain_a_delimiter(write_data_dir):
    assert DataDir.load(write_data_dir("a|1 one.wav", text="a|1 hello")).text == {"a|1": "hello"}
