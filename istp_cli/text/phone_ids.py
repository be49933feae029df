"""The mapping between a model's phones and their integer ids."""

from collections.abc import Iterable, Sequence

import numpy as np

UNKNOWN_PHONE_ID = 0


def split_tone_or_stress(phone: str) -> tuple[str, str]:
    """Split `phone` from its stress or tone digit: `AH0` gives `AH` and `0`, and `K` gives `K` and ""."""
    return (phone[:-1], phone[-1]) if len(phone) > 1 and phone[-1].isdigit() else (phone, "")


class PhoneSet:
    """A model's phone vocabulary. Ids start at 1, and the length includes `UNKNOWN_PHONE_ID`.

    Args:
        phones: The phones seen in training, in id order.
    """

    def __init__(self, phones: Sequence[str]) -> None:
        self.phones = list(phones)
        self._ids = {phone: index for index, phone in enumerate(self.phones, start=1)}
        self._ids_by_base_phone = {split_tone_or_stress(phone)[0]: index for phone, index in self._ids.items()}

    def __len__(self) -> int:
        return len(self.phones) + 1

    def encode(self, phones: Iterable[str]) -> np.ndarray:
        """Return the ids of `phones`. An unseen phone maps to another tone or stress of it, or else to unknown."""
        ids = [
            self._ids.get(phone) or self._ids_by_base_phone.get(split_tone_or_stress(phone)[0], UNKNOWN_PHONE_ID)
            for phone in phones
        ]
        return np.array(ids, dtype=np.int64)

    def decode(self, ids: Iterable[int]) -> list[str]:
        """Return the phones of `ids`, which must not include `UNKNOWN_PHONE_ID`."""
        return [self.phones[index - 1] for index in ids]
