"""Pieces of work on a real Ray, which both decoding and encoding rely on."""

import os
from functools import partial
from types import SimpleNamespace

from dashboards.live import View
from sweeps.execution.embedded_ray import ray_session
from sweeps.execution.piecework import Piecework, do_on_workers
from sweeps.execution.resources import Allocation


def test_each_piece_is_kept_once_with_its_own_result_though_a_worker_dies(tmp_path):
    def start(died, _):
        def work(piece):
            if piece == "ccc" and not died.exists():
                died.touch()
                os._exit(1)
            return piece.upper()

        return work

    pieces, kept = ["a", "bb", "ccc", "d"], []
    begin = partial(start, tmp_path / "died")
    work = Piecework("Shouting", iter(pieces), 9, begin, lambda *pair: kept.append(pair))
    allocation = Allocation(1, 1, 0, 1, 1, 0)
    capacity = SimpleNamespace(allocation=allocation, workers=1, refresh=lambda wanted: None)
    with ray_session():
        assert do_on_workers(work, capacity, lambda: True, View())
    assert (tmp_path / "died").exists()
    assert kept == [(piece, piece.upper()) for piece in pieces]
