"""A tiny study on synthetic tones, with round 1 of `trained_experiment` as an external tokenizer."""

import json

import numpy as np
import pytest
import soundfile

STUDY_OVERRIDES = [
    "study.widths_ms=[20, 40]",
    "study.clusters=[12]",
    "study.bitrate_only=[N280_K4]",
    "study.voice.utterances=4",
    "study.judge.pairs=2",
    "study.listening_items=2",
    "study.continuation.prompts=3",
    "study.continuation.prompt_seconds=0.4",
    "study.continuation.seconds=1.2",
    "study.continuation.temperatures=[0.5, 1]",
    "study.continuation.at_least=2",
    "study.continuation.text_model=HuggingFaceTB/SmolLM2-135M-Instruct",
    "study.continuation.min_mos=100",
    "ulm.width=32",
    "ulm.inner=64",
    "ulm.layers=1",
    "ulm.chunk=32",
    "ulm.batch=4",
    "ulm.train.epochs=4",
    "ulm.train.learning_rate=1e-2",
    "ulm.train.precision=fp32",
    "u2s.train.epochs=40",
]
# A word depends on more than its predecessor, so a language model can beat a bigram model. On random words it cannot.
LM_TEXTS = ["see do see may see", "do may do see do", "may see may do may", "你 好 好 你"]
# The content probe trains only on sentences that are absent from the test set.
TEXTS = {"train": [*LM_TEXTS * 3, "see do", "may see", "do may", "好 你"], "valid": LM_TEXTS, "test": LM_TEXTS}
STAGES = ("tokenizers", "units", "voices", "resynthesize", "train-ulm", "continue", "judge", "listening")


@pytest.fixture(scope="session")
def create_study(create_experiment, data_factory, tmp_path_factory, run_cli, mock_scorers):
    """A function that configures a study and dumps its features. Its runner also has `run_stages` and `data_dirs`."""
    root = tmp_path_factory.mktemp("study data")
    sizes = {"train": (128, "ab"), "valid": (6, "c"), "test": (40, "d")}
    sizes |= {"v1": (40, "v"), "v2": (2, "w"), "v3": (4, "x")}
    data_dirs = {}
    for seed, (name, size) in enumerate(sizes.items()):
        data_dirs[name] = data_factory.write_corpus(root / name, *size, seed + 10, texts=TEXTS.get(name))
        for path in (root / name / "wav").iterdir():
            soundfile.write(path, np.pad(soundfile.read(path)[0], 640), 16000)

    def configure_study(*overrides):
        multi_speaker_dirs = {name: data_dirs[name] for name in ("train", "valid", "test")}
        runner = create_experiment(*STUDY_OVERRIDES, *overrides, **multi_speaker_dirs)
        runner("configure", *(argument for name in ("v1", "v2", "v3") for argument in ("--voice-set", data_dirs[name])))
        runner.prepare_data()

        def run_stages(*names, target=None, expect_failure=False):
            exp_dir = (target or runner).exp_dir
            with mock_scorers():
                for name in names:
                    arguments = name.split() if name.startswith("train-ulm") else ["study", *name.split()]
                    result = run_cli(*arguments, "--exp-dir", exp_dir, expect_failure=expect_failure)
            return result

        runner.run_stages = run_stages
        runner.data_dirs = data_dirs
        return runner

    return configure_study


@pytest.fixture(scope="session")
def study(create_study, trained_experiment):
    """A study after all stages, with the JSON report in `results`. Read-only."""
    runner = create_study(f"study.tokenizers=istp={trained_experiment.exp_dir / 'round1'}")
    runner.results = json.loads(runner.run_stages(*STAGES, "report --json").stdout)
    return runner
