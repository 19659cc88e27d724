"""Shortens a trial to fit a time limit. Its parameters change, so its config stays true."""

import math

from sweeps.search.samplers import Values
from trainables.methods.base import Params

_FEWEST_EPOCHS = 6
"""Below this, the epochs get shorter instead of fewer, because γ and the rate change by epoch."""


def shortened(values: Values, params: type[Params], length: float, typical: float) -> Values:
    """Return the setting with about the fraction ``length`` of its steps.

    Its epochs follow the ``typical`` fraction of its method's trials, so that they still pack.
    """
    if min(length, typical) >= 1:
        return values
    epochs = math.ceil(length * values["epochs"])
    if any(map(values.get, params.epoch_lengths)):
        epochs = max(math.ceil(typical * values["epochs"]), min(values["epochs"], _FEWEST_EPOCHS))
    factors = dict.fromkeys(params.epoch_lengths, length * values["epochs"] / epochs)
    factors |= dict.fromkeys((*params.trial_lengths, "warmup_steps"), length)
    counts = {
        name: max(round(values[name] * factor), 1)
        for name, factor in factors.items()
        if values.get(name)
    }
    return values | counts | {"epochs": epochs}
