"""These functions return a network's outputs and their Jacobian-vector product in its weights."""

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
    """Use one pass with dual numbers, because ``torch.func.jvp`` refuses batch norm in training."""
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
    """Compute the same JVP for layers that have no forward mode, at about twice the cost.

    The backward pass is linear in its ``grad_output``, so differentiating it gives the JVP.
    """
    outputs = function(weights)
    grad_output = torch.zeros_like(outputs, requires_grad=True)
    vjp = torch.autograd.grad(
        outputs, list(weights.values()), grad_output, create_graph=True, materialize_grads=True
    )
    dots = [(g * direction[name]).sum() for name, g in zip(weights, vjp, strict=True)]
    return outputs, torch.autograd.grad(torch.stack(dots).sum(), grad_output, retain_graph=True)[0]


@contextmanager
def differentiable_kernels(recurrent: bool) -> Iterator[None]:
    """Turn off fused attention and RNN kernels, which lack forward mode and second derivatives."""
    with ExitStack() as stack:
        stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        for backend in (torch.backends.mkldnn, torch.backends.cudnn) if recurrent else ():
            stack.callback(setattr, backend, "enabled", backend.enabled)
            backend.enabled = False  # type: ignore[attr-defined]
        yield
