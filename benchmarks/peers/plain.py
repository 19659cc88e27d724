"""The peers' training: one model at a time in plain PyTorch, written to be quick.

The optimisers are fused, and nothing is read back within an epoch. The model, batches,
augmentation, losses and scoring are the same work that semisweep does. A config holds a spec's
``params`` and the ``model``'s name.
"""

import copy
import math
from collections import defaultdict

import torch
import torch.nn.functional as F
from torch import nn
from torch.func import functional_call
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks.peers.plain_data import joined
from benchmarks.peers.plain_models import network


def cosine(done):
    return (1 + math.cos(math.pi * done)) / 2


@torch.no_grad()
def curve_point(model, data, notes):
    point = {name: torch.stack(values).mean().item() for name, values in notes.items()}
    notes.clear()
    model.eval()
    outputs, labels = zip(*((model(*x), y) for x, y in data.validation()), strict=True)
    model.train()
    loss = torch.stack(list(map(model.loss, outputs, labels))).mean().item()
    return point | {"validation": model.error(outputs, labels), "validation_loss": loss}


def descender(optimizer, config):
    """Return a function that takes one step on a loss, with the config's warm-up and clipping."""
    [group], taken = optimizer.param_groups, 0

    def descend(loss, rate):
        nonlocal taken
        taken += 1
        group["lr"] = rate * min(1, taken / (config.get("warmup_steps") or 1))
        optimizer.zero_grad()
        loss.backward()
        if config.get("clip_norm"):
            nn.utils.clip_grad_norm_(group["params"], config["clip_norm"], foreach=True)
        optimizer.step()

    return descend


def info_nce(model, data, config):
    model.projection = nn.Linear(model.width, 64, device=data.device)

    def loss(u):
        views = joined(data.view(u, config), data.view(u, config))
        first, second = F.normalize(model.projection(model.features(*views))).chunk(2)
        similarity, own = first @ second.T / 0.2, torch.arange(len(first), device=data.device)
        return (F.cross_entropy(similarity, own) + F.cross_entropy(similarity.T, own)) / 2

    return loss


def self_labels(model, data, config):
    prior = data.tensors["prior"]
    offsets, count = torch.zeros_like(prior), len(prior)
    threshold = (1 + config.get("confidence_threshold", 0.55) * (count - 1)) / count

    def loss(u):
        with torch.no_grad():
            probabilities = (model.scores(model.eval()(*u)) + offsets).softmax(1)
        offsets.lerp_(config["balance"] * (1 - probabilities.mean(0) / prior).clamp(min=-20), 0.005)
        best, guesses = probabilities.max(1)
        losses = model.guessed_losses(model.train()(*data.view(u, config, 2)), guesses)
        return (losses * (best >= threshold)).mean()

    return loss


def bl_just(config, data):
    """Yields a curve point an epoch, and one after fine-tuning."""
    model, notes = network(config, data), defaultdict(list)
    guesses = config["unsupervised_loss"] == "self-labels"
    lower = (self_labels if guesses else info_nce)(model, data, config)
    descend = descender(
        torch.optim.AdamW(model.parameters(), weight_decay=config["weight_decay"], fused=True),
        config,
    )
    decay = cosine if config["schedule"] == "cosine" else lambda _: 1

    def f():
        x, y = data.draw("labeled", config["labeled_batch"])
        loss = model.loss(model(*data.view(x, config)), y, config.get("label_smoothing", 0))
        notes["supervised_loss"].append(loss.detach())
        return loss

    def g():
        loss = lower(data.draw("unlabeled", config["unlabeled_batch"])[0])
        notes["unsupervised_loss"].append(loss.detach())
        return loss

    for epoch in range(config["epochs"]):
        done = epoch / config["epochs"]
        gamma = done * config["gamma_max"]
        for _ in range(config["n1"] if epoch or not guesses else 0):
            descend(g(), config["rho"] * decay(done))
        for _ in range(config["n2"]):
            descend(f() + gamma * g() if gamma else f(), config["alpha"] * decay(done))
        yield curve_point(model, data, notes) | {"gamma": gamma}
    for step in range(config["n3"]):
        descend(f(), config["tau"] * decay(step / config["n3"]))
    yield curve_point(model, data, notes)


def literal_weights(model, losses, x, y):
    """Step 3 of Meta-Semi as the paper has it: differentiate through a virtual SGD step."""
    weights = torch.zeros_like(losses, requires_grad=True)
    named = dict(model.named_parameters())
    gradients = torch.autograd.grad((weights * losses).sum(), named.values(), create_graph=True)
    stepped = {name: p - 0.1 * g for (name, p), g in zip(named.items(), gradients, strict=True)}
    stepped |= {name: buffer.clone() for name, buffer in model.named_buffers()}
    loss = F.cross_entropy(functional_call(model, stepped, x), y)
    [jvp] = torch.autograd.grad(loss, weights, retain_graph=True)
    return (jvp <= 0).to(losses.dtype), loss.detach()


def meta_semi(config, data):
    """Yields a curve point an epoch."""
    model, notes = network(config, data), defaultdict(list)
    teacher = copy.deepcopy(model).eval().requires_grad_(False)
    averaged, present = (
        [t for t in m.state_dict().values() if t.is_floating_point()] for m in (teacher, model)
    )
    average = torch.optim.swa_utils.get_ema_multi_avg_fn(config["teacher_decay"])
    settings = {"nesterov": True, "weight_decay": config["weight_decay"], "fused": True}
    descend = descender(torch.optim.SGD(model.parameters(), 0.1, 0.9, **settings), config)
    smoothing, classes = config["label_smoothing"], len(data.classes)
    targets = torch.eye(classes, device=data.device) * (1 - smoothing) + smoothing / classes
    beta, length = (
        torch.distributions.Beta(config["beta"], config["beta"]),
        config["steps_per_epoch"],
    )

    def mix(inputs, y):
        (x, *lengths), order = inputs, torch.randperm(len(y), device=y.device)
        lam, lengths = beta.sample().item(), [n.maximum(n[order]) for n in lengths]
        return (torch.lerp(x[order], x, lam), *lengths), torch.lerp(y[order], y, lam)

    for epoch in range(config["epochs"]):
        for step in range(epoch * length, (epoch + 1) * length):
            x, y = data.draw("labeled", config["labeled_batch"])
            u, _ = data.draw("unlabeled", config["unlabeled_batch"])
            x, y = data.view(x, config), targets[y]
            guesses = (teacher(*u) / config["teacher_temperature"]).softmax(1)
            mixed, target = mix(joined(x, data.view(u, config)), torch.cat([y, guesses]))
            if data.kind == "audio":
                with sdpa_kernel(SDPBackend.MATH):  # fused attention has no second derivative
                    logits = model(*mixed)
            else:
                logits = model(*mixed)
            losses = F.cross_entropy(logits, target, reduction="none")
            keep, meta = literal_weights(model, losses, *mix(x, y))
            loss = (keep * losses).sum() / keep.sum().clamp(min=1)
            descend(loss, config["lr"] * cosine(step / (length * config["epochs"])))
            average(averaged, present, None)
            notes["supervised_loss"].append(meta)
            notes["unsupervised_loss"].append(loss.detach())
            notes["kept"].append(keep.mean())
        yield curve_point(model, data, notes)


LOOPS = {"bl-just": bl_just, "meta-semi": meta_semi}
