"""Packs that don't fit, and workers that live long."""

import gc
from typing import ClassVar

import torch

from tests.helpers.training import job_of
from tests.helpers.user_code import Entropy
from trainables.worker import run_job

METHOD = f"{__name__}:Hungry"


class Hungry(Entropy):
    """Asks the real allocator for too much whenever its pack is larger than ``fits``."""

    fits = 0
    sizes: ClassVar[list[int]] = []

    def train_epoch(self, pack, task, epoch):
        self.sizes.append(len(pack))
        if len(pack) > self.fits:
            torch.empty(1 << 55)
        super().train_epoch(pack, task, epoch)


def outcomes(job, task, folder, fitting):
    reports = [progress for some in run_job(job, task, folder, fitting) for progress in some]
    return [progress for progress in reports if progress.state != "running"]


def test_a_pack_is_cut_to_fit_and_later_packs_start_at_that_size(digits, tmp_path, monkeypatch):
    monkeypatch.setattr(Hungry, "fits", 3)
    job, fitting = job_of(METHOD, *[{"epochs": 1}] * 8), {}
    for name, sizes in (("first", [8, 5, 3, 2, 3]), ("later", [3, 3, 2])):
        Hungry.sizes.clear()
        assert [p.state for p in outcomes(job, digits, tmp_path / name, fitting)] == ["done"] * 8
        assert Hungry.sizes == sizes


def test_a_lone_trial_that_does_not_fit_is_told_of_micro_batch(digits, tmp_path):
    [failed] = outcomes(job_of(METHOD, {"epochs": 1}), digits, tmp_path, {})
    assert (failed.state, "Set params.micro_batch" in failed.reason) == ("raised", True)


def test_a_worker_keeps_no_tensors_from_job_to_job(digits, tmp_path):
    job, counts = job_of("bl-just", *[{"epochs": 2, "n1": n, "n2": 2} for n in (1, 2)]), []
    for number in range(4):
        outcomes(job, digits, tmp_path / str(number), {})
        gc.collect()
        counts.append(sum(type(each) is torch.Tensor for each in gc.get_objects()))
    assert counts[1] == counts[3]
