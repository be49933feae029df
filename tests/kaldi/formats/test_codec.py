"""The binary formats, in both directions, with kaldiio as the reference implementation."""

import kaldiio
import numpy as np
import pytest

from istp_cli.errors import TableError
from istp_cli.kaldi.scp import ScpTable
from istp_cli.kaldi.table_reader import read_units
from istp_cli.kaldi.table_writer import write_features, write_units


def make_random_units(low=-(2**31), high=2**31, min_length=0):
    rng = np.random.default_rng(0)
    return {f"u{length}": rng.integers(low, high, length).astype(np.int32) for length in range(min_length, 40)}


def make_random_matrices(dtype=np.float32):
    rng = np.random.default_rng(1)
    shapes = rng.integers(2, 40, (20, 2))
    return {
        f"m{index}": rng.normal(rng.normal(), 10 ** rng.uniform(-2, 2), shape).astype(dtype)
        for index, shape in enumerate(shapes)
    }


def to_lists(items):
    return [(key, np.ravel(value).tolist()) for key, value in items]


def test_unit_ark_is_byte_identical_to_kaldiio(working_dir):
    units = make_random_units()
    write_units("ark,scp:istp.ark,istp.scp", units.items())
    kaldiio.save_ark("kaldiio.ark", units)
    assert (working_dir / "istp.ark").read_bytes() == (working_dir / "kaldiio.ark").read_bytes()
    assert to_lists(kaldiio.load_ark("istp.ark")) == to_lists(read_units("ark:kaldiio.ark")) == to_lists(units.items())


def test_kaldiio_reads_written_scp(tmp_path):
    units = make_random_units()
    write_units(f"ark,scp:{tmp_path}/a.ark,{tmp_path}/a.scp", units.items())
    assert to_lists(kaldiio.load_scp(f"{tmp_path}/a.scp").items()) == to_lists(units.items())


@pytest.mark.parametrize("text", [False, True])
@pytest.mark.parametrize(("dtype", "shape"), [("i4", -1), ("f4", -1), ("f8", -1), ("f4", (-1, 1)), ("f8", (-1, 1))])
def test_reads_units_written_by_kaldiio(dtype, shape, text):
    units = make_random_units(0, 5000, min_length=1)
    stored_arrays = {key: value.astype(dtype).reshape(shape) for key, value in units.items()}
    kaldiio.save_ark("a.ark", stored_arrays, scp="a.scp", text=text)
    for spec in ("ark:a.ark", "scp:a.scp"):
        assert to_lists(read_units(spec)) == to_lists(units.items())
    table = ScpTable("a.scp")
    assert (table.read_length("u9"), table.read_units("u9").dtype) == (9, np.int32)


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("f4", {}),
        ("f8", {}),
        ("f4", {"text": True}),
        *(("f4", {"compression_method": method}) for method in (1, 2, 3, 5)),
    ],
)
def test_reads_matrices_written_by_kaldiio(dtype, options):
    kaldiio.save_ark("a.ark", make_random_matrices(dtype), scp="a.scp", **options)
    table = ScpTable("a.scp")
    assert len(table) == 20
    for key, expected in kaldiio.load_ark("a.ark"):
        assert (table.read_matrix(key).dtype, table.read_length(key)) == (np.float32, len(expected))
        np.testing.assert_allclose(table.read_matrix(key), expected, rtol=0, atol=2e-6 * np.abs(expected).max())


def test_feature_error_is_within_half_a_quantization_step():
    matrices = make_random_matrices()
    write_features("ark,scp:a.ark,a.scp", matrices.items())
    kaldiio_matrices = dict(kaldiio.load_ark("a.ark"))
    table = ScpTable("a.scp")
    for key, matrix in matrices.items():
        tolerance = np.ptp(matrix) / 65535 / 2 + 1e-6 * np.abs(matrix).max()
        np.testing.assert_allclose(kaldiio_matrices[key], matrix, rtol=0, atol=tolerance)
        np.testing.assert_allclose(table.read_matrix(key), matrix, rtol=0, atol=tolerance)


@pytest.mark.parametrize("matrix", [np.zeros((0, 0)), np.zeros((3, 5)), np.full((1, 2), -1e6)])
def test_empty_and_constant_matrices_round_trip_exactly(matrix):
    write_features("ark,scp:a.ark,a.scp", [("a", matrix)])
    np.testing.assert_array_equal(ScpTable("a.scp").read_matrix("a"), matrix.astype(np.float32), strict=True)
    assert dict(kaldiio.load_ark("a.ark"))["a"].tolist() == matrix.tolist()


def test_rejects_features_as_units_and_missing_keys():
    write_features("ark,scp:a.ark,a.scp", [("a", np.ones((4, 3)))])
    table = ScpTable("a.scp")
    assert ("a" in table, "b" in table, list(table.keys())) == (True, False, ["a"])
    with pytest.raises(TableError, match=r"shape is \(4, 3\)"):
        table.read_units("a")
    with pytest.raises(TableError, match="no entry for b"):
        table.read_matrix("b")


def test_writes_empty_matrix_with_zero_columns():
    write_features("ark,scp:a.ark,a.scp", [("a", np.zeros((0, 5)))])
    assert ScpTable("a.scp").read_matrix("a").shape == (0, 0)
