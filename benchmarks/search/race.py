"""How soon a default sweep matches a hand-wired one: ``python -m benchmarks.search.race DATA``.

The peer is Ray Tune with actors reused, TPE and ASHA, over plain loops with a ``DataLoader``. Both
get the default space and the presets' 16 trials. Only trials that trained in full have a score.
"""

import argparse
from pathlib import Path

from benchmarks.contest import SEARCH_ALONE, contend

RACES = {
    "fashion-mnist": ("meta-semi", "fashion_mnist/train.parquet", {"labeled": 250}),
    "fsdd": ("bl-just", "fsdd/fsdd.parquet", {"labeled": 100, "target": "text"}),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda path: Path(path).absolute())
    parser.add_argument("--sets", nargs="+", choices=RACES, default=list(RACES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    print("| Data | Seed | Peer's score | Peer: has it, s | ends | Ours: has it | ends | score |")
    print("| --- | --- | --- | --- | --- | --- | --- | --- |")
    for name in options.sets:
        method, file, data = RACES[name]
        for seed in options.seeds:
            spec = {
                "method": method,
                "seed": seed,
                "data": data | {"source": str(options.data / file), "seed": seed},
                "search": SEARCH_ALONE | {"trials": 16, "seed": seed},
            }
            peer, ours = (contend(contender, spec) for contender in ("reuse", "semisweep"))
            reached = ours.time_to(peer.best)
            print(
                f"| {name} | {seed} | {peer.best:.1%} | {peer.time_to(peer.best):.0f} "
                f"| {peer.seconds:.0f} | {f'{reached:.0f}' if reached else 'never'} "
                f"| {ours.seconds:.0f} | {ours.best:.1%} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
