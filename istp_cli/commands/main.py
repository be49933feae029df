"""The `istp` entry point: the command table, logging and error reporting."""

import atexit
import gc
import logging
import signal
import sys

from istp_cli.commands import data, evaluate, export, features, gslm, init, judge, probes, synthesis, train, ulm, units
from istp_cli.commands.help import create_app
from istp_cli.commands.path_parameters import install_output_checks
from istp_cli.errors import IstpError
from istp_cli.utils.openmp import limit_spin_wait

HELP_TEXT = """Train, run and score speech tokenizers whose units carry the words and not the speaker.

\b
Example:
  istp extract a.flac ark,t:-
"""

app = create_app(
    {
        "Tokenize": {
            "extract": units.extract_units,
            "dedup": units.deduplicate_units,
            "decode-t2u": units.decode_t2u,
            "g2p": features.phonemize_transcripts,
        },
        "Generate speech": {"synthesize": synthesis.synthesize_speech, "convert": synthesis.convert_voice},
        "Set up data and experiments": {
            "init": init.init_recipe,
            "prepare": data.prepare_data,
            "validate": data.validate_data,
            "configure": features.write_config,
            "download": features.download_pretrained_models,
            "estimate-disk": features.estimate_disk_usage,
            "dump-features": features.dump_features,
            "dump-mels": features.dump_mels,
        },
        "Train": {
            "train-s2u-fsq": train.train_s2u_fsq,
            "train-s2u-ctc": train.train_s2u_ctc,
            "train-t2u": train.train_t2u,
            "train-kmeans": train.train_kmeans,
            "align": units.align_units,
            "train-u2s": train.train_u2s,
        },
        "Evaluate": {
            "compare": evaluate.compare_tokenizers,
            "best-round": evaluate.print_best_round,
            "perturb": probes.write_perturbed_audio,
            "judge": judge.judge_transcripts,
            "eval": evaluate.app,
            "listening": judge.listening_app,
        },
        "Unit language models": {
            "train-bpe": ulm.train_bpe,
            "bpe": ulm.apply_bpe,
            "train-ulm": ulm.train_ulm,
            "continue": ulm.continue_prompts,
            "study": gslm.app,
        },
        "Export": {
            "pack": export.pack_tokenizer,
            "export": export.export_onnx,
            "espnet-text": export.write_espnet_text,
        },
    },
    HELP_TEXT,
)
install_output_checks(app)


def main() -> None:
    """Run the command in `sys.argv`. A user error gives one message and exit status 1."""
    limit_spin_wait()
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    logging.getLogger("istp_cli").addHandler(handler)
    logging.getLogger("istp_cli").setLevel(logging.INFO)
    # SystemExit unwinds the stack and so removes partial files; SIGTERM's default action does not.
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    # Interpreter shutdown would otherwise run several full collections over all of torch's objects.
    atexit.register(gc.freeze)
    try:
        app(prog_name="istp")
    except (IstpError, OSError) as error:
        sys.exit(f"error: {error}")
