"""Carries out a `SimpleJob`. Its checkpoint holds the model, so a repeat only reads that."""

import json
import time
from contextlib import suppress

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError
from threadpoolctl import threadpool_limits

from trainables.data.dataset import Dataset
from trainables.jobs import Fitted, SimpleJob, checkpoint_path
from trainables.storage import StoragePath


def run_simple_job(job: SimpleJob, dataset: Dataset, folder: StoragePath) -> Fitted:
    path = checkpoint_path(folder, job.name)
    config = [job.folds, job.model.get("encoder"), dataset.fingerprint]
    with suppress(FileNotFoundError, SafetensorError, KeyError, ValueError):
        saved = safetensors.numpy.load(path.read())
        before, params, seconds = json.loads(saved["history"].tobytes())
        if before == config:
            return Fitted(job.name, params, seconds, saved["held_out"], saved["test"])

    from trainables.simple.tuning import outputs_on, tune

    started = time.monotonic()
    try:
        with threadpool_limits(1):
            tuned = tune(job.name, dataset, job.folds)
        test = outputs_on(tuned.arrays, dataset, dataset.test.rows)
    except Exception as error:
        return Fitted(job.name, reason=f"{type(error).__name__}: {error}")
    params, seconds = tuned.settings.model_dump(), time.monotonic() - started
    history = np.frombuffer(json.dumps([config, params, seconds]).encode(), np.uint8)
    arrays = {f"model/{name}": np.ascontiguousarray(array) for name, array in tuned.arrays.items()}
    arrays |= {"history": history, "held_out": tuned.held_out, "test": test}
    path.write(safetensors.numpy.save(arrays))
    return Fitted(job.name, params, seconds, tuned.held_out, test)
