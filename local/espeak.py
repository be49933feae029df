"""Synthesize speech with eSpeak NG. It is under the GPL, so only this script loads it, in a separate process.

Reads a JSON list of {"path", "text", "voice", "words_per_minute", "pitch"} on stdin, and writes each WAV file.
"""

import ctypes
import io
import json
import os
import sys
import wave
from pathlib import Path
from typing import Any

import espeakng_loader

# From eSpeak NG's speak_lib.h.
AUDIO_OUTPUT_SYNCHRONOUS = 2
ESPEAK_RATE = 1
ESPEAK_PITCH = 3
POS_CHARACTER = 1
ESPEAK_CHARS_UTF8 = 1
SampleCallback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)

SILENCE_S = 0.1


class EspeakSynthesizer:
    """A ctypes binding to the eSpeak NG library."""

    def __init__(self) -> None:
        self.library = ctypes.CDLL(espeakng_loader.get_library_path())
        # eSpeak NG truncates a long data path, so it gets a relative one.
        os.chdir(espeakng_loader.get_data_path())
        self.sample_rate = self.library.espeak_Initialize(AUDIO_OUTPUT_SYNCHRONOUS, 0, b".", 0)
        self.library.espeak_ng_SetRandSeed(ctypes.c_long(0))
        self.samples = bytearray()
        self.callback = SampleCallback(self.append_samples)
        self.library.espeak_SetSynthCallback(self.callback)

    def append_samples(self, samples: int | None, num_samples: int, _events: Any) -> int:
        """The synthesis callback: buffer `num_samples` 16-bit samples from the address `samples`."""
        if samples:
            self.samples += ctypes.string_at(samples, 2 * num_samples)
        return 0

    def synthesize_wav(self, text: str, voice: str, words_per_minute: int, pitch: int) -> bytes:
        """Return the bytes of a 16-bit mono WAV file.

        Args:
            text: The text to synthesize.
            voice: An eSpeak NG voice, such as en-us+m1.
            words_per_minute: The speaking rate.
            pitch: The base pitch, from 0 to 100.
        """
        if self.library.espeak_SetVoiceByName(voice.encode()):
            sys.exit(f"unknown voice {voice}")
        self.library.espeak_SetParameter(ESPEAK_RATE, words_per_minute, 0)
        self.library.espeak_SetParameter(ESPEAK_PITCH, pitch, 0)
        self.samples.clear()
        text_bytes = text.encode()
        self.library.espeak_Synth(
            text_bytes, ctypes.c_size_t(len(text_bytes) + 1), 0, POS_CHARACTER, 0, ESPEAK_CHARS_UTF8, None, None
        )
        silence = bytes(2 * round(SILENCE_S * self.sample_rate))
        buffer = io.BytesIO()
        with wave.open(buffer, "wb") as wav:
            wav.setparams((1, 2, self.sample_rate, 0, "NONE", ""))
            wav.writeframes(silence + self.samples + silence)
        return buffer.getvalue()


def main() -> None:
    synthesizer = EspeakSynthesizer()
    for request in json.load(sys.stdin):
        path = Path(request.pop("path"))
        wav_bytes = synthesizer.synthesize_wav(**request)
        # An audio file's mtime is hashed into fingerprints, so an identical file is not rewritten.
        if not path.exists() or path.read_bytes() != wav_bytes:
            path.write_bytes(wav_bytes)


if __name__ == "__main__":
    main()
