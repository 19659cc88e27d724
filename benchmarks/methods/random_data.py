"""Random data of the usual shapes, for timing: its values don't change the work of a step."""

import numpy as np

from trainables.data.dataset import Dataset, Split
from trainables.data.mapped import MappedArray

ROWS = 4000


def random_data(kind, shape, transcribe, folder, scored):
    rng, offsets, count = np.random.default_rng(0), None, ROWS
    targets = rng.integers(10, size=ROWS)
    preprocessing = {"mean": [127.0] * shape[0], "scale": [74.0] * shape[0]}
    if kind == "table":
        inputs = rng.normal(size=(ROWS, *shape)).astype(np.float32)
        preprocessing = {"columns": [{"flag_missing": False}] * shape[0]}
    else:
        if kind == "audio":
            offsets = np.concatenate([[0], np.sort(rng.integers(25, 70, ROWS)).cumsum()])
            count = offsets[-1]
        dtype = "uint8" if kind == "image" else "float16"
        rng.integers(255, size=(count, *shape)).astype(dtype).tofile(folder / "values")
        inputs = MappedArray((folder / "values",), shape, dtype)
    if transcribe:
        targets = np.array([str(label) * 2 + "01" for label in targets], dtype=object)
    rows = np.arange(ROWS)
    labeled, few = (Split(rows[::n], targets[::n]) for n in (20, ROWS // scored))
    return Dataset(
        kind,
        inputs,
        shape,
        labeled=labeled,
        unlabeled=rows,
        validation=few,
        test=few,
        classes=tuple("0123456789"),
        preprocessing=preprocessing,
        fingerprint="",
        offsets=offsets,
        transcribe=transcribe,
    )
