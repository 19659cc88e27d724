"""The copy of the data that a GPU keeps, made here on the CPU."""

import numpy as np
import pytest

from tests.helpers.training import CPU
from trainables.tasks import loader


@pytest.mark.parametrize("bytes_at_once", [1, 1000, 1 << 26])
def test_a_copy_in_blocks_equals_the_data(digits, pictures, speech, monkeypatch, bytes_at_once):
    monkeypatch.setattr(loader, "_BYTES_AT_ONCE", bytes_at_once)
    for task in (digits, pictures, speech["classify"]):
        inputs = task.dataset.inputs
        whole = inputs[np.arange(len(inputs))]
        np.testing.assert_array_equal(loader.copied_in_blocks(inputs, CPU), whole, strict=True)
