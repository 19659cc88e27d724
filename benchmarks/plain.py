"""The peers' training: one model at a time in plain PyTorch, written to be quick.

The data stays in tensors, the optimisers are fused, and nothing is read back within an epoch. The
model, batches, augmentation, losses and scoring are the same work that semisweep does.
"""

import copy
import math

import torch
import torch.nn.functional as F
from torch import nn
from torch.func import functional_call


def backbone(inputs):
    return nn.Sequential(nn.Linear(inputs, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU())


def view(x):
    swapped = torch.where(torch.rand_like(x) < 0.04, x[torch.randperm(len(x), device=x.device)], x)
    return swapped.add_(torch.randn_like(x), alpha=0.4)


def draw(size, *tensors):
    rows = torch.randperm(len(tensors[0]), device=tensors[0].device)[:size]
    return [tensor[rows] for tensor in tensors]


@torch.no_grad()
def curve_point(model, data, notes):
    logits = model(data["validation_x"])
    point = {name: torch.stack(values).mean().item() for name, values in notes.items() if values}
    point["validation"] = (logits.argmax(1) != data["validation_y"]).float().mean().item()
    point["validation_loss"] = F.cross_entropy(logits, data["validation_y"]).item()
    return point


def bl_just(config, data):
    """Yields a curve point an epoch, and one after fine-tuning."""
    torch.manual_seed(0)
    trunk, head = backbone(data["x"].shape[1]), nn.Linear(128, int(data["y"].max()) + 1)
    projection, model = nn.Linear(128, 64), nn.Sequential(trunk, head)
    everything = nn.ModuleList([model, projection]).to(data["x"].device)
    optimizer = torch.optim.AdamW(everything.parameters(), weight_decay=0.01, fused=True)
    notes = {"supervised_loss": [], "unsupervised_loss": []}

    def f():
        x, y = draw(config["labeled_batch"], data["x"], data["y"])
        loss = F.cross_entropy(model(view(x)), y)
        notes["supervised_loss"].append(loss.detach())
        return loss

    def g():
        [u] = draw(config["unlabeled_batch"], data["unlabeled"])
        first, second = F.normalize(projection(trunk(torch.cat([view(u), view(u)])))).chunk(2)
        similarity, own = first @ second.T / 0.2, torch.arange(len(u), device=u.device)
        loss = (F.cross_entropy(similarity, own) + F.cross_entropy(similarity.T, own)) / 2
        notes["unsupervised_loss"].append(loss.detach())
        return loss

    def descend(steps, rate, loss):
        optimizer.param_groups[0]["lr"] = rate
        for _ in range(steps):
            optimizer.zero_grad()
            loss().backward()
            optimizer.step()

    for epoch in range(config["epochs"]):
        gamma = epoch * config["gamma_max"] / config["epochs"]
        descend(config["n1"], config["rho"], g)
        descend(config["n2"], config["alpha"], (lambda w=gamma: f() + w * g()) if gamma else f)
        yield curve_point(model, data, notes) | {"gamma": gamma}
        for values in notes.values():
            values.clear()
    descend(config["n3"], config["tau"], f)
    yield curve_point(model, data, notes)


def literal_weights(model, losses, meta_loss):
    """Step 3 of Meta-Semi as the paper has it: differentiate through a virtual SGD step."""
    weights = torch.zeros_like(losses, requires_grad=True)
    named = dict(model.named_parameters())
    gradients = torch.autograd.grad((weights * losses).sum(), named.values(), create_graph=True)
    stepped = {name: p - 0.1 * g for (name, p), g in zip(named.items(), gradients, strict=True)}
    stepped |= {name: buffer.clone() for name, buffer in model.named_buffers()}
    loss = meta_loss(lambda *inputs: functional_call(model, stepped, inputs))
    [slopes] = torch.autograd.grad(loss, weights, retain_graph=True)
    return (slopes <= 0).to(losses.dtype), loss.detach()


def meta_semi(config, data):
    """Yields a curve point an epoch."""
    torch.manual_seed(0)
    classes = int(data["y"].max()) + 1
    model = nn.Sequential(backbone(data["x"].shape[1]), nn.Linear(128, classes))
    teacher = copy.deepcopy(model.to(data["x"].device)).requires_grad_(False)
    optimizer = torch.optim.SGD(
        model.parameters(), 0.1, 0.9, nesterov=True, weight_decay=config["weight_decay"], fused=True
    )
    average = torch.optim.swa_utils.get_ema_multi_avg_fn(config["teacher_decay"])
    one_hot, length = F.one_hot(data["y"]).float(), config["steps_per_epoch"]
    beta = torch.distributions.Beta(config["beta"], config["beta"])

    def mix(x, y):
        share, order = beta.sample().item(), torch.randperm(len(x), device=x.device)
        return torch.lerp(x[order], x, share), torch.lerp(y[order], y, share)

    for epoch in range(config["epochs"]):
        notes = {"supervised_loss": [], "unsupervised_loss": [], "kept": []}
        for step in range(epoch * length, (epoch + 1) * length):
            x, y = draw(config["labeled_batch"], data["x"], one_hot)
            x, [u] = view(x), draw(config["unlabeled_batch"], data["unlabeled"])
            mixed_u, target_u = mix(torch.cat([x, view(u)]), torch.cat([y, teacher(u).softmax(1)]))
            x, y = mix(x, y)
            losses = F.cross_entropy(model(mixed_u), target_u, reduction="none")
            keep, meta = literal_weights(
                model, losses, lambda m, x=x, y=y: F.cross_entropy(m(x), y)
            )
            loss = (keep * losses).sum() / keep.sum().clamp(min=1)
            done = step / (length * config["epochs"])
            optimizer.param_groups[0]["lr"] = config["lr"] * (1 + math.cos(math.pi * done)) / 2
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            average(list(teacher.parameters()), list(model.parameters()), None)
            for values, value in zip(notes.values(), (meta, loss, keep.mean()), strict=True):
                values.append(value.detach())
        yield curve_point(model, data, notes)


LOOPS = {"bl-just": bl_just, "meta-semi": meta_semi}
