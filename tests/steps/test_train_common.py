"""Finding the units that occur in a training table."""

import numpy as np
import pytest

from istp_cli.errors import ModelError
from istp_cli.steps.train_common import find_active_units


def test_out_of_vocabulary_error_names_the_utterance():
    with pytest.raises(ModelError, match="utt7"):
        find_active_units([("utt1", np.array([1])), ("utt7", np.array([4096]))], 4096)
