"""A network's outputs together with their derivative along a direction in its weights."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn.attention import SDPBackend, sdpa_kernel

Tensors = dict[str, Tensor]
Function = Callable[[Tensors], Tensor]


def forward_mode(function: Function, weights: Tensors, direction: Tensors) -> tuple[Tensor, Tensor]:
    """One pass with dual numbers. ``torch.func.jvp`` would refuse batch norm in training."""
    with forward_ad.dual_level(), warnings.catch_warnings():
        # PyTorch's first dual number loads code of its own that it has deprecated.
        warnings.simplefilter("ignore", DeprecationWarning)
        duals = {name: forward_ad.make_dual(w, direction[name]) for name, w in weights.items()}
        outputs, jvp = forward_ad.unpack_dual(function(duals))
        assert jvp is not None
        return outputs, jvp.detach()


def reverse_twice(
    function: Function, weights: Tensors, direction: Tensors
) -> tuple[Tensor, Tensor]:
    """The same for layers without a forward mode, at about twice the cost.

    The backward pass is linear in what is fed into it, so its own gradient is the derivative.
    """
    outputs = function(weights)
    fed = torch.zeros_like(outputs, requires_grad=True)
    pulled = torch.autograd.grad(
        outputs, list(weights.values()), fed, create_graph=True, materialize_grads=True
    )
    along = torch.stack(
        [(g * direction[name]).sum() for name, g in zip(weights, pulled, strict=True)]
    )
    return outputs, torch.autograd.grad(along.sum(), fed, retain_graph=True)[0]


@contextmanager
def differentiable_kernels(recurrent: bool) -> Iterator[None]:
    """Fused attention and recurrent kernels have neither a forward mode nor a second derivative."""
    with ExitStack() as stack:
        stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        for backend in (torch.backends.mkldnn, torch.backends.cudnn) if recurrent else ():
            stack.callback(setattr, backend, "enabled", backend.enabled)
            backend.enabled = False  # type: ignore[attr-defined]
        yield
