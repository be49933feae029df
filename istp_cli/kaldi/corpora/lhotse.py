"""The entries of lhotse's cuts and recordings manifests, parsed without lhotse, which would import torch."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from istp_cli.kaldi.corpora.records import CorpusRecord
from istp_cli.kaldi.sources import SourceResolver, make_key
from istp_cli.utils.frames import SAMPLE_RATE

# Supervision times are usually rounded to 10 ms.
_TIME_TOLERANCE_SECONDS = 0.011
_SAVE_HINT = "write its audio to files first, with lhotse's CutSet.save_audios"


def is_lhotse_entry(fields: Mapping[str, Any]) -> bool:
    """Return whether the JSON object `fields` is a lhotse cut, recording or supervision."""
    is_supervision = "recording_id" in fields and "start" in fields and "audio_filepath" not in fields
    return "sources" in fields or str(fields.get("type")).endswith("Cut") or is_supervision


def parse_lhotse_entry(
    fields: Mapping[str, Any], origin: str, resolver: SourceResolver, split_supervisions: bool
) -> list[CorpusRecord]:
    """Return the records of one manifest line. Audio that only lhotse can produce raises `ValueError`.

    Args:
        fields: The line's JSON object.
        origin: Its `file:line`.
        resolver: Resolves the manifest's relative paths.
        split_supervisions: Return a labeled record for each supervision inside a cut, instead of the cut.
    """
    try:
        if "sources" in fields:
            return [_make_record(fields["id"], origin, fields, fields.get("channel_ids"), resolver)]
        _check_cut(fields)
        return _parse_cut(fields, origin, resolver, split_supervisions)
    except (KeyError, TypeError, AttributeError, ArithmeticError) as cause:
        raise ValueError(f"it is not a valid lhotse cut or recording ({type(cause).__name__}: {cause})") from None


def _check_cut(cut: Mapping[str, Any]) -> None:
    if "type" not in cut:
        raise ValueError("it is a lhotse supervision, which has no audio; make cuts with: lhotse cut simple -r -s")
    if cut["type"] not in ("MonoCut", "MultiCut", "Cut"):
        raise ValueError(f"it is a {cut['type']}, whose audio lhotse computes on loading; {_SAVE_HINT}")
    if not cut.get("recording"):
        raise ValueError("the cut has no recording; give cuts that still refer to their audio")


def _parse_cut(
    cut: Mapping[str, Any], origin: str, resolver: SourceResolver, split_supervisions: bool
) -> list[CorpusRecord]:
    recording = cut["recording"]
    start = float(cut["start"])
    duration = float(cut["duration"])
    cut_record = _select_span(
        _make_record(cut["id"], origin, recording, cut["channel"], resolver), recording, start, duration
    )
    supervisions = cut.get("supervisions", []) if split_supervisions else []
    records = []
    for supervision in supervisions:
        # A supervision that the cut truncates has words that are not in the cut's audio.
        overhang = max(-supervision["start"], supervision["start"] + supervision["duration"] - duration)
        if overhang <= _TIME_TOLERANCE_SECONDS:
            key = cut["id"] if len(supervisions) == 1 else supervision["id"]
            channels = supervision.get("channel", cut["channel"]) if cut["type"] == "MultiCut" else cut["channel"]
            record = _make_record(key, origin, recording, channels, resolver)
            record.set_labels(supervision)
            records.append(
                _select_span(record, recording, max(0, start + supervision["start"]), supervision["duration"])
            )
    return records or [cut_record]


def _make_record(
    key: str, origin: str, recording: Mapping[str, Any], channels: int | list[int] | None, resolver: SourceResolver
) -> CorpusRecord:
    """Return the whole recording in `channels`. None selects all channels."""
    if not str(key).strip():
        raise ValueError('its "id" is empty')
    _check_transforms(recording)
    sources = recording["sources"]
    if channels is None:
        channels = [channel for source in sources for channel in source["channels"]]
    selected_channels = set(channels) if isinstance(channels, list) else {channels}
    source = next((source for source in sources if selected_channels <= set(source["channels"])), None)
    if source is None or 1 < len(selected_channels) < len(source["channels"]):
        raise ValueError(
            f"its channels {sorted(selected_channels)} are neither one channel nor all channels of one file; "
            "select one with lhotse's MultiCut.to_mono"
        )
    if source["type"] != "file":
        raise ValueError(f'its audio source has the type "{source["type"]}", not "file"; {_SAVE_HINT}')
    is_subset = len(selected_channels) < len(source["channels"])
    return CorpusRecord(
        (make_key(str(key)),),
        origin,
        resolver.resolve_file(source["source"]),
        make_key(str(recording["id"])),
        channel=source["channels"].index(min(selected_channels)) if is_subset else None,
    )


def _check_transforms(recording: Mapping[str, Any]) -> None:
    for transform in recording.get("transforms") or ():
        # All audio is resampled on reading, so resampling matters only if it removes frequencies that the models use.
        if transform["name"] == "Resample":
            rates = transform["kwargs"]
            if rates["target_sampling_rate"] >= min(SAMPLE_RATE, rates["source_sampling_rate"]):
                continue
        raise ValueError(
            f"its recording has the transform {transform['name']}, which lhotse applies on loading; {_SAVE_HINT}"
        )


def _select_span(record: CorpusRecord, recording: Mapping[str, Any], start: float, duration: float) -> CorpusRecord:
    # lhotse rounds the start and the duration to samples separately, and rounds halves up.
    sample_rate = recording["sampling_rate"]
    start_sample, num_samples = (int(round(seconds * sample_rate, 8) + 0.5) for seconds in (start, duration))
    if not start_sample and num_samples == recording["num_samples"]:
        return record
    return replace(record, start=start_sample / sample_rate, end=(start_sample + num_samples) / sample_rate)
