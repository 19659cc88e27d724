"""This package holds the training methods, and looks them up by name."""

from inspect import isabstract

from trainables.errors import InputError, choices, shown
from trainables.methods.base import Method
from trainables.methods.bl_just import BlJust
from trainables.methods.bl_just_cases import Alternating, Just, PretrainFinetune, Supervised
from trainables.methods.fixmatch import FixMatch
from trainables.methods.meta_semi import MetaSemi
from trainables.plugins import resolve

METHODS: dict[str, type[Method]] = {
    "bl-just": BlJust,
    "meta-semi": MetaSemi,
    "supervised": Supervised,
    "pretrain-finetune": PretrainFinetune,
    "just": Just,
    "alternating": Alternating,
    "fixmatch": FixMatch,
}


def get_method(name: str) -> Method:
    """Return the method registered as ``name``, or a user's own given as ``module:Class``."""
    if ":" in name:
        found = resolve(name, "method")
        if not (isinstance(found, type) and issubclass(found, Method)) or isabstract(found):
            raise InputError(
                f"method: {name} should be a subclass of trainables.methods.base.Method with "
                "space, steps and train_epoch."
            )
        return found()
    if name not in METHODS:
        raise InputError(f"unknown method {shown(name)}. {choices(name, METHODS)}")
    return METHODS[name]()
