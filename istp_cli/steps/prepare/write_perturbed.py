"""Writing the audio of the robustness test as a data directory, for external tokenizers."""

from dataclasses import asdict, replace
from pathlib import Path

import soundfile

from istp_cli.audio.augment import Perturbation
from istp_cli.config import Config
from istp_cli.errors import TableError
from istp_cli.evaluation.dataset import MAX_PROBE_SECONDS
from istp_cli.files import write_atomically
from istp_cli.kaldi.audio import read_durations
from istp_cli.kaldi.data_dir import DataDir
from istp_cli.kaldi.tables import write_table
from istp_cli.kaldi.utterance import Utterance
from istp_cli.pipeline.output_check import check_outputs, list_audio_files
from istp_cli.pipeline.output_kinds import PERTURBATION_TABLE, SYNTHETIC_MARKER, list_perturbed_data_outputs
from istp_cli.pipeline.sharding import log_output_counts
from istp_cli.progress import Progress
from istp_cli.steps.prepare.augment import AugmentedSet, sample_robustness_specs
from istp_cli.text.language import resolve_utt2lang
from istp_cli.utils.frames import SAMPLE_RATE


def write_perturbed_data_dir(source_dir: Path, output_dir: Path, config: Config) -> None:
    """Write perturbed versions of a sample of a data directory's utterances.

    Args:
        source_dir: The data directory to sample.
        output_dir: The data directory to write. The audio files go in its subdirectory `wav`.
        config: Supplies `eval.perturbed_seconds`, `eval.seed` and `audio.channel`.
    """
    source = DataDir.load(source_dir, config.audio.channel)
    check_outputs(list_perturbed_data_outputs(output_dir), list_audio_files(source.utterances))
    seconds = read_durations(source.utterances)
    languages = resolve_utt2lang(source.utt2spk, source.utt2lang, source.text)
    specs = sample_robustness_specs(seconds, languages, config.eval.perturbed_seconds, config.eval.seed)
    if not specs:
        raise TableError(
            f"every utterance of {source_dir} is over {MAX_PROBE_SECONDS} s. Cut them with a segments file."
        )
    (output_dir / "wav.scp").unlink(missing_ok=True)
    descriptions = {key: _format_perturbation(spec.perturbation) for key, spec in specs.items()}
    write_table(output_dir / PERTURBATION_TABLE, descriptions)
    utterances = _write_audio_files(AugmentedSet(specs, source.utterances, seconds), output_dir.resolve() / "wav")

    def copy_source_values(table: dict[str, str]) -> dict[str, str]:
        return {key: table[spec.source_key] for key, spec in specs.items()}

    # Kaldi requires utterances and speakers to sort in the same order, so each speaker gets its utterance's prefix.
    utt2spk = {key: key.removesuffix(spec.source_key) + source.utt2spk[spec.source_key] for key, spec in specs.items()}
    text = source.text and copy_source_values(source.text)
    phones = source.phones and copy_source_values(source.phones)
    DataDir(utterances, text, utt2spk, copy_source_values(languages), phones).save(output_dir)
    if (source_dir / SYNTHETIC_MARKER).exists():
        (output_dir / SYNTHETIC_MARKER).touch()
    source_count = len({spec.source_key for spec in specs.values()})
    log_output_counts(output_dir / "wav.scp", {"perturbed utterances": len(specs), "source utterances": source_count})


def _write_audio_files(augmented_set: AugmentedSet, wav_dir: Path) -> list[Utterance]:
    keys = list(augmented_set.specs)
    utterances = []
    with Progress("perturbing", len(keys)) as progress:
        for key, samples in zip(keys, augmented_set.generate_audio(keys), strict=True):
            path = wav_dir / f"{key.replace('%', '%25').replace('/', '%2F')}.wav"
            with write_atomically(path) as temporary_path:
                soundfile.write(temporary_path, samples, SAMPLE_RATE, "PCM_16", format="WAV")
            utterances.append(Utterance(key, key, str(path)))
            progress.advance()
    return utterances


def _format_perturbation(perturbation: Perturbation) -> str:
    """Return the fields that differ from their defaults as `name=value` pairs, without the seed."""
    defaults = asdict(replace(Perturbation(), seed=perturbation.seed))
    return " ".join(f"{name}={value}" for name, value in asdict(perturbation).items() if value != defaults[name])
