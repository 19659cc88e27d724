"""The estimate behind ``check``, on a clock that only the losses move."""

from types import SimpleNamespace

import pytest

from trainables import timing
from trainables.jobs import Job
from trainables.packs.pack import Pack


def test_each_phase_counts_for_its_whole_length(digits, monkeypatch):
    losses, accumulate = [], Pack.accumulate
    monkeypatch.setattr(Pack, "accumulate", lambda *given: losses.append(1) or accumulate(*given))
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: len(losses)))
    job = Job("bl-just", {"name": "mlp"}, 0, "error", {0: {"n1": 10, "n2": 90}})
    # A step of exploring takes one loss, and a joint step two.
    assert timing.measure_pace(job, digits).step == pytest.approx((10 + 2 * 90) / 100)
