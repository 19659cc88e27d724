"""Times an unedited sweep on a table: ``python -m benchmarks.search.unedited DATA [SET...]``.

The sweep is a whole command, from a cold start with no MLflow database. The peer is the
cross-validation of `benchmarks.peers.chosen` alone, with its imports done and its data ready.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path

from benchmarks.measure import timed
from benchmarks.methods.best_model import peer, write_files
from tests.helpers.sweeps import COMMAND, summary_of


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda path: Path(path).absolute())
    parser.add_argument("sets", nargs="*", default=["shoppers", "pendigits", "letter"])
    options = parser.parse_args()
    print("| Data | Peer, s | semisweep, s | Ratio | Trials |")
    for name in options.sets:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["SEMISWEEP_HOME"], folder = scratch, Path(scratch)
            files = write_files(options.data, name, 300, 0, False, folder)
            (folder / "spec.json").write_text(json.dumps({"method": "bl-just", "data": files}))
            ours, _ = timed([*COMMAND, "run", "spec.json", "--out", "sweep"], folder)
            theirs, trials = (
                peer(files)["seconds"],
                sum(summary_of(folder / "sweep")["trials"].values()),
            )
        print(
            f"| {name} | {theirs:.0f} | {ours:.0f} | {ours / theirs:.1f}x | {trials} |", flush=True
        )


if __name__ == "__main__":
    main()
