"""The location of one utterance's audio: its source, segment and channel."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from istp_cli.errors import AudioError

MAX_OVERSHOOT_SECONDS = 0.5
MAX_UTTERANCE_HOURS = 10


@dataclass(frozen=True, slots=True)
class Utterance:
    """A whole recording, or one segment of it.

    Attributes:
        key: The utterance ID.
        recording: The recording ID.
        source: A file, `ark:offset`, or a shell command that ends in `|`.
        start: The start time in seconds.
        end: The end time in seconds, or None for the end of the recording.
        channel: The zero-based channel index, or None to average the channels.
        origin: The `file:line` that defines the utterance, for error messages.
        channel_if_stereo: Whether `channel` is ignored for a mono source. True if it comes from the config or from
            `reco2file_and_channel`, since a command may have extracted that channel already.
        has_multiple_speakers: Whether the recording has segments of several speakers. Stored per utterance, since a
            shard may not include the other segments.
    """

    key: str
    recording: str
    source: str
    start: float = 0.0
    end: float | None = None
    channel: int | None = None
    origin: str = ""
    channel_if_stereo: bool = False
    has_multiple_speakers: bool = False

    def make_error(self, cause: object, hint: str = "") -> AudioError:
        """Return an error that names this utterance and its origin.

        Args:
            cause: The reason, without a final period.
            hint: How to fix it. The default suggests `istp validate` if the utterance is from a data directory.
        """
        location = f"{self.origin}: " if self.origin else ""
        table_path = Path(self.origin.rpartition(":")[0])
        if not hint and table_path.name in ("wav.scp", "segments"):
            hint = f"Fix the entry, or drop it with: istp validate --decode --fix {shlex.quote(str(table_path.parent))}"
        hint = hint or "Fix the audio, or remove it from the input."
        return AudioError(f"{location}utterance {self.key}: {cause}.\n{hint}")

    def select_channel(self, num_channels: int) -> int | None:
        """Return the channel index to read from a recording that has `num_channels`, or None to average them."""
        if num_channels == 1 and (self.channel is None or self.channel_if_stereo):
            return 0
        if self.channel is None and self.has_multiple_speakers:
            raise self.make_error(
                f"recording {self.recording} has {num_channels} channels and several speakers, and no channel is "
                "selected: averaging could mix two speakers under one transcript",
                "Select the channel in a fifth column of segments, in reco2file_and_channel, or with audio.channel.",
            )
        if self.channel is not None and self.channel >= num_channels:
            raise self.make_error(
                f"channel {self.channel} is selected, but recording {self.recording} has only {num_channels}",
                f"Select a channel index from 0 to {num_channels - 1}.",
            )
        return self.channel

    def get_sample_range(self, num_samples: int, sample_rate: int) -> tuple[int, int]:
        """Return the segment's half-open range of sample indices, clipped to the recording.

        Args:
            num_samples: The recording's length.
            sample_rate: Its sample rate in Hz.
        """
        recording_seconds = num_samples / sample_rate
        end = recording_seconds if self.end is None else self.end
        if self.start < 0 or (self.end is not None and end <= self.start):
            raise self.make_error(f"its segment, {self.start:g} s to {end:g} s, is reversed or empty")
        if end - recording_seconds > MAX_OVERSHOOT_SECONDS or (self.start > 0 and self.start >= recording_seconds):
            raise self.make_error(
                f"its segment, {self.start:g} s to {end:g} s, extends past the end of recording {self.recording}, "
                f"whose duration is {recording_seconds:.2f} s"
            )
        if end - self.start > 3600 * MAX_UTTERANCE_HOURS:
            raise self.make_error(
                f"its duration is {(end - self.start) / 3600:.1f} hours, and the limit is {MAX_UTTERANCE_HOURS}",
                "Split the recording with a segments file.",
            )
        return round(self.start * sample_rate), min(round(end * sample_rate), num_samples)
