"""Times whole commands that have a time limit: ``python -m benchmarks.search.limits DATA``.

Each starts cold, with empty caches and no MLflow database.
"""

import argparse
import json
import tempfile
from pathlib import Path

import pyarrow.parquet

from benchmarks.measure import timed
from tests.helpers.sweeps import COMMAND, summary_of

CASES = {
    "small-images": (40, "few.parquet", 150, {"name": "cnn"}),
    "fashion-mnist": (20, "fashion_mnist/train.parquet", 250, {"name": "cnn"}),
    "fsdd": (60, "fsdd/fsdd.parquet", 100, {"name": "conformer"}),
    "pendigits": (40, "tables/pendigits.csv", 300, {}),
    "encoded-images": (180, "few.parquet", 50, {}),
}
"""Each has its limit, source, labels and model. ``few`` has 1,500 Fashion-MNIST images."""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda path: Path(path).absolute())
    parser.add_argument("cases", nargs="*", default=list(CASES))
    options = parser.parse_args()
    images = pyarrow.parquet.read_table(options.data / "fashion_mnist/test.parquet")[:1500]
    print("| Data | Limit, s | Allowed | Took | Trials | Their length | Test error |")
    for case in options.cases:
        limit, source, labels, model = CASES[case]
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            pyarrow.parquet.write_table(images, folder / "few.parquet")
            data = {"source": source if source == "few.parquet" else str(options.data / source)}
            data |= {"labeled": labels} | ({"target": "text"} if case == "fsdd" else {})
            search = {"time_limit": f"{limit}s"}
            spec = {"method": "bl-just", "data": data, "model": model, "search": search}
            (folder / "spec.json").write_text(json.dumps(spec))
            command = [*COMMAND, "run", "spec.json", "--out", "sweep"]
            seconds, _ = timed(command, folder, {"SEMISWEEP_HOME": scratch})
            summary = summary_of(folder / "sweep")
        print(
            f"| {case} | {limit} | {1.1 * limit + 10:.0f} | {seconds:.0f} "
            f"| {sum(summary['trials'].values())} | {summary['trial_length']:.0%} "
            f"| {summary['export']['test']:.1%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
