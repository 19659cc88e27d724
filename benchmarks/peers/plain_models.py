"""The peers' networks and losses: the same architectures, from PyTorch's own layers."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.peers.plain_conformer import Conformer, real


def backbone(name, shape):
    """Return a backbone and its feature count. Convolutions are channels-last."""
    if name == "mlp":
        layers = nn.Linear(math.prod(shape), 128), nn.ReLU(True), nn.Linear(128, 128), nn.ReLU(True)
        return nn.Sequential(*layers), 128
    if name == "conformer":
        return Conformer(shape[0]), 64
    from trainables.models import parse_model
    from trainables.models.convolutional import Halve

    layers = parse_model({"name": name}).build(shape)
    return nn.Sequential(*(nn.MaxPool2d(2) if isinstance(x, Halve) else x for x in layers)), 128


class Classifier(nn.Module):
    def __init__(self, config, data):
        super().__init__()
        self.trunk, self.width = backbone(config["model"], data.shape)
        self.head = nn.Linear(self.width, len(data.classes))

    def features(self, x, lengths=None):
        if lengths is None:
            return self.trunk(x)
        frames, lengths = self.trunk(x, lengths)
        return (frames * real(frames, lengths)[..., None]).sum(1) / lengths[:, None]

    def forward(self, *inputs):
        return self.head(self.features(*inputs))

    def loss(self, logits, labels, smoothing=0.0):
        return F.cross_entropy(logits, labels, label_smoothing=smoothing)

    def scores(self, logits):
        return logits

    def guessed_losses(self, logits, guesses):
        return F.cross_entropy(logits, guesses, reduction="none")

    def error(self, outputs, labels):
        return (torch.cat(outputs).argmax(1) != torch.cat(labels)).float().mean().item()


class Transcriber(nn.Module):
    def __init__(self, config, data):
        super().__init__()
        self.trunk, width = backbone(config["model"], data.shape)
        self.head, self.data = nn.Linear(width, len(data.classes) + 1), data
        self.head.bias.data[0] = 3.0  # Like semisweep's, it starts by favouring the blank.

    def forward(self, frames, lengths):
        frames, lengths = self.trunk(frames, lengths)
        return self.head(frames).log_softmax(2), lengths

    def loss(self, outputs, texts, smoothing=0.0):
        return _ctc(*outputs, texts, zero_infinity=True)

    def scores(self, outputs):
        """Return each clip's log-probability of each known text."""
        known, clips = self.data.tensors["known"], len(outputs[1])
        repeated = (output.repeat_interleave(len(known), 0) for output in outputs)
        losses = _ctc(*repeated, known.repeat(clips, 1), reduction="none")
        return -losses.view(clips, -1).clamp(max=1e4)

    def guessed_losses(self, outputs, guesses):
        texts = self.data.tensors["known"][guesses]
        return _ctc(*outputs, texts, reduction="none", zero_infinity=True) / (texts > 0).sum(1)

    def error(self, outputs, labels):
        """Return the word error rate, by semisweep's decoder."""
        from trainables.tasks.transcription import Transcription

        texts, mistakes = Transcription(self.data.classes, self.data.bigrams), 0
        parts = np.array_split(self.data.transcripts, len(outputs))
        for (scores, lengths), wanted in zip(outputs, parts, strict=True):
            mistakes += texts.score(
                texts.decode((scores[None], lengths))[0], wanted, "wer"
            ).mistakes.sum()
        return float(mistakes / sum(len(text.split()) for text in self.data.transcripts))


def _ctc(scores, lengths, texts, **options):
    return F.ctc_loss(scores.transpose(0, 1), texts, lengths, (texts > 0).sum(1), **options)


def network(config, data):
    torch.manual_seed(config.get("seed", 0))
    return (Classifier if data.transcripts is None else Transcriber)(config, data).to(data.device)
