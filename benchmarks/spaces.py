"""Random settings from a space, written as a spec's ``params``, with no sampler."""

import math


def drawn(space, rng):
    def value(entry):
        if not isinstance(entry, dict):
            return entry
        low, high = entry["low"], entry["high"]
        if entry.get("log"):
            return math.exp(rng.uniform(math.log(low), math.log(high)))
        return rng.randint(low, high) if type(low) is type(high) is int else rng.uniform(low, high)

    return {name: value(entry) for name, entry in space.items()}
