"""How soon a default sweep matches a hand-wired one: ``python -m benchmarks.search.race DATA``.

The peer is Ray Tune with actors reused, TPE and ASHA, over plain loops with a ``DataLoader``. Both
get the default space and the presets' 16 trials. Only trials that trained in full have a score.
"""

import argparse
from pathlib import Path

from benchmarks.contest import SEARCH_ALONE, contend
from sweeps.spec.loading import load_spec

RACES = {
    "fashion-mnist": ("fashion-mnist-meta-semi", "fashion_mnist/train.parquet"),
    "fsdd": ("fsdd-bl-just", "fsdd/fsdd.parquet"),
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
        preset, file = RACES[name]
        for seed in options.seeds:
            changes = dict.fromkeys(("seed", "data.seed", "search.seed"), seed)
            spec = load_spec(preset, changes | {"data.source": options.data / file}).as_given()
            spec["search"] |= SEARCH_ALONE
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
