"""The stacked optimiser against ``torch.optim``, with each member's own settings."""

import pytest
import torch

from tests.helpers.training import assert_close, job_of, pack_of, plain_copy

REFERENCES = {
    "adamw": lambda weights, **settings: torch.optim.AdamW(weights, **settings),
    "sgd": lambda weights, **settings: torch.optim.SGD(weights, **settings),
    "nesterov": lambda weights, **s: torch.optim.SGD(weights, momentum=0.9, nesterov=True, **s),
}
MEMBERS = [
    {"alpha": 0.01, "weight_decay": 0.0},
    {"alpha": 0.03, "weight_decay": 0.1, "clip_norm": 0.2},
    {"alpha": 0.002, "weight_decay": 0.01, "warmup_steps": 4},
]


@pytest.mark.parametrize("skipping", [False, True])
@pytest.mark.parametrize("name", REFERENCES)
def test_each_member_moves_as_torch_optim_would(digits, name, skipping):
    members = [member | {"optimizer": name, "precision": "float64"} for member in MEMBERS]
    pack = pack_of(job_of("supervised", *members), digits)
    networks = [plain_copy(pack, i) for i in range(3)]
    optimizers = [
        REFERENCES[name](network.parameters(), lr=1, weight_decay=member["weight_decay"])
        for network, member in zip(networks, members, strict=True)
    ]
    for step, live in enumerate(pack.phase("any", 1, [8, 8, 8])):
        batch = digits.labeled(live)
        moves = [not skipping or (step + i) % 3 != 0 for i in range(3)]
        live.accumulate(digits.supervised_loss, batch)
        live.step(live.scalar("alpha"), only=torch.tensor(moves) if skipping else None)
        for network, optimizer, member, on in zip(
            networks, optimizers, members, moves, strict=True
        ):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(network(batch.inputs), batch.targets).backward()
            if "clip_norm" in member:
                torch.nn.utils.clip_grad_norm_(network.parameters(), member["clip_norm"])
            warmth = min(1, (step + 1) / member.get("warmup_steps", 1))
            optimizer.param_groups[0]["lr"] = member["alpha"] * warmth
            if on:
                optimizer.step()
    for member, network in enumerate(networks):
        assert_close(pack.state_dict(member), dict(network.state_dict()))
