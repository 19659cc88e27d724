"""The peers' data: a data set's splits as plain arrays, and two ways to draw batches from them.

A batch's inputs are a tuple: ``(x,)``, or ``(frames, lengths)`` for clips. Views of images and
clips are semisweep's own batched functions, so that both sides do the same work.
"""

import json

import numpy as np
import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader

SPLITS = ("labeled", "unlabeled", "validation")


def arrays_of(dataset):
    """Return the splits for ``np.savez``. Clips are padded, and sorted by length."""
    from trainables.data.label_prior import label_prior
    from trainables.tasks.objectives import objective_for

    known, prior = label_prior(dataset)
    arrays = {"kind": dataset.kind, "classes": dataset.classes, "prior": np.float32(prior)}
    if "mean" in dataset.preprocessing:
        shape = (-1, 1, 1) if dataset.kind == "image" else -1
        arrays |= {
            k: np.float32(dataset.preprocessing[k]).reshape(shape) for k in ("mean", "scale")
        }
    encode = objective_for(dataset.classes, True).targets if dataset.transcribe else np.int64
    for name in SPLITS:
        split = getattr(dataset, name)
        index = rows = getattr(split, "rows", split)
        if dataset.kind == "audio":
            starts, ends = dataset.offsets[rows], dataset.offsets[rows + 1]
            index = np.minimum(starts[:, None] + np.arange(max(ends - starts)), ends[:, None] - 1)
            arrays[f"{name}_lengths"] = ends - starts
        arrays[f"{name}_x"] = dataset.inputs[index]
        arrays[f"{name}_y"] = encode(split.labels) if name != "unlabeled" else rows * 0
    if dataset.transcribe:
        arrays |= {"known": encode(known), "transcripts": dataset.validation.labels.astype(str)}
        arrays["bigrams"] = json.dumps(dataset.bigrams())
    return {name: np.asarray(array) for name, array in arrays.items()}


class Resident:
    """Everything lies on the device. Clips are drawn from a window of similar lengths."""

    def __init__(self, arrays, device="cpu"):
        self.kind, self.classes = str(arrays["kind"]), tuple(arrays["classes"])
        self.transcripts, self.device = arrays.get("transcripts"), torch.device(device)
        self.bigrams = json.loads(str(arrays.get("bigrams", "null")))
        self.lengths = {name: arrays.get(f"{name}_lengths") for name in SPLITS}
        self.tensors = {
            name: torch.from_numpy(array).to(device)
            for name, array in arrays.items()
            if array.dtype.kind != "U"
        }
        self.shape = arrays["labeled_x"].shape[2 if self.kind == "audio" else 1 :]

    def draw(self, split, size):
        count = len(self.tensors[f"{split}_y"])
        if self.kind != "audio":
            if count > 20 * size:  # repeats are rare, and a permutation would cost more than a step
                return self.take(split, torch.randint(count, [size], device=self.device))
            return self.take(split, torch.randperm(count, device=self.device)[:size])
        window = max(min(2 * size, count), count // 32)
        start = int(torch.randint(count - window + 1, ()))
        return self.take(split, (start + torch.randperm(window)[:size]).numpy())

    def take(self, split, rows):
        x, y = (self.tensors[f"{split}_{name}"] for name in "xy")
        if self.kind != "audio":
            return (self.standard(x[rows]),), y[rows]
        longest = self.lengths[split][rows].max()
        rows = torch.from_numpy(rows).to(self.device, non_blocking=True)
        return (self.standard(x[rows, :longest]), self.tensors[f"{split}_lengths"][rows]), y[rows]

    def validation(self):
        count = len(self.tensors["validation_y"])
        for rows in np.array_split(np.arange(count), -(-count // 256)):
            yield self.take("validation", rows)

    def standard(self, x):
        if "mean" not in self.tensors:
            return x
        return x.float().sub_(self.tensors["mean"]).div_(self.tensors["scale"])

    def view(self, inputs, config, times=1):
        if self.kind == "table":
            [x], noise = inputs, config["noise"] * times
            donors = x[torch.randperm(len(x), device=x.device)]
            swapped = torch.where(torch.rand_like(x) < noise**2 / 4, donors, x)
            return (swapped.add_(torch.randn_like(x), alpha=noise),)
        from trainables.tasks import augment

        if self.kind == "image":
            return (augment.image_view(*inputs, times, flip=False),)
        return augment.clip_view(*inputs, times)


class Loaded(Resident):
    """Training batches come from shuffling ``DataLoader``s, in the training process: with a trial
    on each core, workers of their own would only take turns with it."""

    def __init__(self, arrays):
        super().__init__(arrays)
        self._streams = {}

    def draw(self, split, size):
        if split not in self._streams:
            self._streams[split] = self._stream(split, size)
        return next(self._streams[split])

    def _stream(self, split, size):
        x, y = (self.tensors[f"{split}_{name}"] for name in "xy")
        if self.kind == "audio":
            x = [clip[:length] for clip, length in zip(x, self.lengths[split], strict=True)]
            examples = torch.utils.data.StackDataset(x, y)
            loader = DataLoader(examples, batch_sampler=_Buckets(len(y), size), collate_fn=_padded)
        else:
            examples = torch.utils.data.TensorDataset(x, y)
            loader = DataLoader(examples, size, shuffle=True, drop_last=True)
        while True:
            for inputs, *lengths, targets in loader:
                yield (self.standard(inputs), *lengths), targets


class _Buckets:
    """Make batches of neighbours in the order of length, so that little is padding."""

    def __init__(self, count, size):
        self._count, self._size = count, size

    def __iter__(self):
        order = (torch.arange(self._count) + 2 * self._size * torch.rand(self._count)).argsort()
        batches = order.tensor_split(-(-self._count // self._size))
        return (batches[number].tolist() for number in torch.randperm(len(batches)))


def _padded(examples):
    clips, targets = zip(*examples, strict=True)
    frames = torch.nn.utils.rnn.pad_sequence(clips, batch_first=True)
    return frames, torch.tensor([len(clip) for clip in clips]), torch.stack(targets)


def joined(first, second):
    if len(first) == 1:
        return (torch.cat([first[0], second[0]]),)
    longest = max(first[0].shape[1], second[0].shape[1])
    frames = [F.pad(x, (0, 0, 0, longest - x.shape[1])) for x, _ in (first, second)]
    return torch.cat(frames), torch.cat([first[1], second[1]])
