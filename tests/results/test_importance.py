"""Parameter importance, on trials whose scores are invented by a known rule."""

import numpy as np

from dashboards.report.tables import Axis
from sweeps.results.importance import importance
from sweeps.store.record import Trial

AXES = [Axis(name) for name in ("alpha", "rho", "tau")] + [Axis("flip", options=[False, True])]


def trial(number, params, score, state="complete", parent=None):
    point = {"validation": round(score, 2), "validation_loss": score + number}
    curve = dict.fromkeys(range(1, 4 if state == "complete" else 2), point)
    return Trial(
        number, "m", "search", state, 0, params, parent, curve, {}, 0, 0, False, "", "", 0, 0
    )


def search(score_of, seed=0, count=60):
    """Prune the worse half, and give the rest siblings. ``tau`` is drawn close to ``alpha``."""
    rng, trials = np.random.default_rng(seed), []
    for _ in range(count):
        alpha, rho, luck = rng.random(), rng.random(), rng.normal(0, 0.03)
        params = {"alpha": alpha, "rho": rho, "flip": rng.random() < 0.5}
        params["tau"] = np.clip(alpha + rng.normal(0, 0.05), 0, 1)
        score, trunk = score_of(params) + luck, len(trials)
        trials.append(trial(trunk, params, score, "complete" if score < 0.3 else "pruned"))
        for tau in rng.random(2) if score < 0.3 else ():
            own = params | {"tau": tau}
            trials.append(trial(len(trials), own, score_of(own) + luck, parent=trunk))
    return trials


def test_a_parameter_that_only_follows_a_real_one_gets_no_credit():
    found = importance(search(lambda p: 0.6 * p["alpha"]), AXES, {"tau"})
    assert list(found) == ["alpha"] and found["alpha"] > 0.7


def test_a_best_value_in_the_middle_a_choice_and_a_late_parameter_are_found():
    trials = search(lambda p: (p["rho"] - 0.5) ** 2 + 0.1 * p["flip"] + 0.1 * p["tau"])
    assert importance(trials, AXES, {"tau"}).keys() >= {"rho", "flip", "tau"}


def test_noise_and_few_trials_support_nothing():
    found = [importance(search(lambda _: 0.3, seed), AXES, {"tau"}) for seed in range(100)]
    assert sum(map(bool, found)) <= 8
    assert importance(search(lambda p: 0.4 + p["alpha"], count=8), AXES, {"tau"}) is None
