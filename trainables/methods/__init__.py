"""The registry of methods."""

from trainables.errors import InputError, choices, shown
from trainables.methods.base import Method
from trainables.methods.bl_just import Alternating, BlJust, Just, PretrainFinetune, Supervised
from trainables.methods.meta_semi import MetaSemi

METHODS: dict[str, type[Method]] = {
    "bl-just": BlJust,
    "meta-semi": MetaSemi,
    "supervised": Supervised,
    "pretrain-finetune": PretrainFinetune,
    "just": Just,
    "alternating": Alternating,
}


def get_method(name: str) -> Method:
    if name not in METHODS:
        raise InputError(f"unknown method {shown(name)}. {choices(name, METHODS)}")
    return METHODS[name]()
