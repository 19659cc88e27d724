"""Meta-Semi with a part taken out, as methods that a spec can name."""

from trainables.methods.meta_semi import MetaSemi


class EveryWeightOne(MetaSemi):
    """No meta step: every blend is kept."""

    def example_weights(self, pack, task, labeled, mixed):
        pack.record("unsupervised_loss", pack.accumulate(task.supervised_loss, mixed))
        pack.scale_gradient(pack.tensor([len(mixed)] * len(pack)))
        return pack.tensor([[1] * len(mixed)] * len(pack))


class SupervisedMixUp(EveryWeightOne):
    """No unlabelled data: the blends of the labelled batch alone.

    A batch of the pool is still drawn and discarded, so that the blends are Meta-Semi's own,
    draw for draw.
    """

    uses_unlabeled = False

    def space(self, dataset):
        space = super().space(dataset).items()
        return {k: v for k, v in space if not k.startswith(("teacher", "forest"))}

    def teacher_labels(self, pack, task, plain):
        return pack.tensor(0).expand(len(pack), len(plain), len(task.dataset.classes))

    def mix(self, pack, task):
        labeled, _, unlabeled = super().mix(pack, task)
        return labeled, labeled, unlabeled
