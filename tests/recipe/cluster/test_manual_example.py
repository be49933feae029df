"""The Slurm example of docs/python.md."""

import subprocess
import sys
from pathlib import Path

import pyarrow.parquet

from istp_cli import load_tokenizer
from tests.fixtures.manual import read_example, write_example_audio


def test_job_array_writes_a_manifests_units_to_parquet(slurm_environment, wait_until, tmp_path):
    from lhotse import CutSet, Recording

    cuts = CutSet.from_cuts(Recording.from_file(path).to_cut() for path in write_example_audio(tmp_path))
    cuts.to_file(tmp_path / "cuts.jsonl.gz")
    tokenizer = load_tokenizer()
    expected = [{"id": cut.id, "units": tokenizer.encode(cut)} for cut in cuts]
    environment = slurm_environment | {"PATH": f"{Path(sys.executable).parent}:{slurm_environment['PATH']}"}
    subprocess.run(
        ["sh", "-c", read_example("A manifest to Parquet on Slurm")], cwd=tmp_path, env=environment, check=True
    )
    wait_until(lambda: not subprocess.check_output(["squeue", "--noheader"], env=environment))
    logs = [path.read_text() for path in tmp_path.glob("slurm-*.out")]
    assert len(logs) == 2
    assert not any("error" in log.lower() for log in logs), logs
    assert pyarrow.parquet.read_table(tmp_path / "units.parquet").to_pylist() == expected
