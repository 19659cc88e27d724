"""Measures a sweep's peak memory as its pool grows: ``python -m benchmarks.encoders.memory DATA``.

The encoder is one block of DINOv2's width with random weights, so that its features are as large as
real ones and quick to make.
"""

import json
import sys
import tempfile
from pathlib import Path

import transformers

from benchmarks.contest import SEARCH_ALONE
from benchmarks.measure import timed


def measure(source, pool):
    with tempfile.TemporaryDirectory() as folder:
        sizes = {"hidden_size": 384, "num_hidden_layers": 1, "num_attention_heads": 6}
        config = transformers.Dinov2Config(**sizes, image_size=28)
        transformers.Dinov2Model(config).save_pretrained(f"{folder}/model")
        processor = transformers.ViTImageProcessorPil(size={"height": 28, "width": 28})
        processor.save_pretrained(f"{folder}/model")
        spec = {
            "method": "bl-just",
            "data": {"source": str(source), "labeled": 100, "test": 1000},
            "model": {"encoder": "./model", "max_unlabeled": pool},
            "search": SEARCH_ALONE | {"trials": 2},
        }
        Path(folder, "spec.json").write_text(json.dumps(spec))
        command = [sys.executable, "-m", "sweeps", "run", "spec.json"]
        return timed(command, folder, {"SEMISWEEP_HOME": folder})


if __name__ == "__main__":
    for pool in (5_000, 20_000, 58_000):
        seconds, peak = measure(Path(sys.argv[1], "fashion_mnist/train.parquet").absolute(), pool)
        print(f"| {pool:,} | {seconds:.0f} s | {peak:.2f} GB |", flush=True)
