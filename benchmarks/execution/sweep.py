"""Times whole sweeps on digits beside their peers: ``python -m benchmarks.execution.sweep``."""

import argparse

from benchmarks.contest import SEARCH_ALONE, contend

WORK = {
    "epochs": 10,
    "labeled_batch": 25,
    "unlabeled_batch": 75,
    "noise": 0.4,
    "label_smoothing": 0,
    "forest_weight": 0,
}
FIXED = {
    "bl-just": {"n1": 20, "n2": 20, "n3": 20, "schedule": "constant", "weight_decay": 0.01}
    | {"unsupervised_loss": "infonce"},
    "meta-semi": {"steps_per_epoch": 40, "teacher_temperature": 1},
}
"""With `WORK`, these give about 400 steps a trial."""
CONTESTS = {
    "bl-just": ("bl-just", 64, ["stock", "reuse", "bare"]),
    "meta-semi": ("meta-semi", 64, ["stock", "reuse", "bare"]),
    "bl-just-256": ("bl-just", 256, ["bare"]),
    "meta-semi-256": ("meta-semi", 256, ["bare"]),
    "default-space": ("bl-just", 64, ["unpacked"]),
}
PEERS = {
    "stock": "stock wiring, as documented",
    "reuse": "stock, actors reused, no default loggers",
    "bare": "bare processes, no Ray or tracking",
    "unpacked": "semisweep with `pack: 1`",
}


def spec_of(contest):
    method, trials, _ = CONTESTS[contest]
    search = SEARCH_ALONE | {"trials": trials, "early_stopping": "none"}
    spec = {"method": method, "data": {"source": "digits", "labeled": 50}, "search": search}
    if contest == "default-space":  # TPE would draw other lengths when it hears of other packs
        return spec | {"search": search | {"sampler": "random"}}
    return spec | {"params": WORK | FIXED[method]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--contests", nargs="+", choices=CONTESTS, default=list(CONTESTS))
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    options = parser.parse_args()
    contend("semisweep", spec_of("bl-just"))  # so that nobody waits for libraries to leave the disk
    print("| Contest | Contender | Seconds | Against semisweep | Peak GB | Steps | Best score |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for contest in options.contests:
        spec, ours = spec_of(contest), None
        for name in ("semisweep", *(p for p in CONTESTS[contest][2] if p in options.peers)):
            if name == "unpacked":
                outcome = contend("semisweep", spec | {"resources": {"pack": 1}})
            else:
                outcome = contend(name, spec)
            assert len(outcome.ends) == spec["search"]["trials"]
            ours = ours or outcome.seconds
            print(
                f"| {contest} | {PEERS.get(name, name)} | {outcome.seconds:.1f} "
                f"| {outcome.seconds / ours:.2f}x | {outcome.gigabytes:.1f} "
                f"| {outcome.steps or ''} | {outcome.best:.1%} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
