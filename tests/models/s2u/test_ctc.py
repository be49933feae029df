"""The CTC tokenizer's blank filling and consistency loss."""

import pytest
import torch
from torch.nn import functional

from istp_cli.models.nn.batch import PaddedBatch
from istp_cli.models.s2u.ctc import compute_consistency_loss, fill_blanks


def test_consistency_loss_is_the_symmetric_kl_divergence_over_valid_frames():
    torch.manual_seed(0)
    logits = torch.randn(4, 8, 5)
    first, second = (torch.cat([half[0, :3], half[1]]).log_softmax(dim=-1) for half in logits.chunk(2))
    expected = sum(
        functional.kl_div(*pair, reduction="sum", log_target=True) for pair in [(first, second), (second, first)]
    )
    torch.testing.assert_close(compute_consistency_loss(PaddedBatch(logits, torch.tensor([3, 8, 3, 8]))), expected)


@pytest.mark.parametrize(
    ("path", "expected"), [([0, 0, 3, 0, 2, 2, 0], [3, 3, 3, 3, 2, 2, 2]), ([1], [1]), ([1, 0, 1], [1, 1, 1])]
)
def test_blank_frames_take_the_previous_class(path, expected):
    assert fill_blanks(functional.one_hot(torch.tensor(path), 4).float()).tolist() == expected


def test_all_blank_utterance_takes_the_best_non_blank_class():
    assert fill_blanks(torch.tensor([[9.0, 1, 2], [9, 3, 0], [9, 0, 2]])).tolist() == [1, 1, 1]
