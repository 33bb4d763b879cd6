"""What keeps a large dataset's training bounded and repeatable."""

import numpy as np
import pytest
import torch
from pytorch_lightning import Callback, Trainer, seed_everything
from pytorch_lightning.callbacks import ModelCheckpoint

from actrec.branches.base import Task
from actrec.branches.deep_temporal import DeepTemporal
from actrec.layouts import LAYOUTS
from actrec.records import Labels
from actrec.training.clips import Clips, Passes
from actrec.training.data import ActionData

TASK = Task(Labels(("a", "b", "c"), False), (1, 17, 4), LAYOUTS["coco17"])
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("features"), np.random.default_rng(0)
    paths = [str(folder / f"{number}.npy") for number in range(24)]
    for path in paths:
        np.save(path, random.random((random.integers(8, 20), *TASK.shape)).astype(np.float16))
    return Clips(paths, paths, np.eye(3, dtype=np.float32)[np.arange(24) % 3], np.arange(24))


class Reseed(Callback):
    def on_train_epoch_start(self, trainer, module):
        torch.manual_seed(trainer.current_epoch)


def fit(clips, folder, workers=0, checkpoint=None, **settings):
    seed_everything(3, verbose=False)
    branch = DeepTemporal(hidden=8, layers=1, steps=4)
    branch.build(TASK)
    branch.start = {"head.bias": torch.ones(3)}
    data = ActionData(epoch_clips=1, num_workers=workers).serving(clips, Clips([], [], clips.targets, clips.groups), 8)
    saving = ModelCheckpoint(folder, "{epoch}", save_top_k=-1)
    Trainer(max_epochs=3, callbacks=[Reseed(), saving], **QUIET, **settings).fit(branch, data, ckpt_path=checkpoint)
    return branch.state_dict()


def test_an_epochs_order_depends_on_the_seed_and_the_epoch_alone():
    def order(seed, *epochs):
        passes = Passes(10, 25, seed)
        return [passes.set_epoch(epoch) or list(passes) for epoch in epochs][-1]

    assert order(0, 2) == order(0, 0, 1, 2, 2)
    assert order(0, 1) != order(0, 2) != order(1, 2)
    assert sorted(order(0, 2)[:20]) == sorted([*range(10)] * 2)


@pytest.mark.parametrize(("workers", "precision"), [(0, "32-true"), (1, "32-true")])
def test_a_resumed_fit_ends_as_an_unbroken_one(clips, tmp_path, workers, precision):
    whole = fit(clips, tmp_path / "whole", workers, precision=precision)
    resumed = fit(clips, tmp_path / "resumed", workers, tmp_path / "whole/epoch=0.ckpt", precision=precision)
    assert all(torch.equal(whole[name], resumed[name]) for name in whole)
