"""What keeps a large dataset's training bounded and repeatable."""

import shutil

import numpy as np
import pytest
import torch
from joblib import Parallel
from pytorch_lightning import Callback, Trainer, seed_everything
from pytorch_lightning.callbacks import ModelCheckpoint

from actrec.branches.deep_temporal.module import DeepTemporal
from actrec.features.cache import load_features
from actrec.layers.matrix import FeatureMatrix
from actrec.layers.ridge import Ridge
from actrec.layers.svm import LinearSVM
from actrec.storage.files import stamp
from actrec.training import extraction
from actrec.training.catalog import read_catalog
from actrec.training.dataset import RepeatSampler
from actrec.training.duplicates import near_copies
from data_modules import Folder
from tests.running import TWO_GROUPS, experiment, only, write_arrays

QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    """Folder's settings for 24 training clips of many lengths, whose classes take turns."""
    root = write_arrays(tmp_path_factory.mktemp("clips") / "data", people=9)
    rows = ["path,label,split"]
    for number, file in enumerate(sorted(root.glob("*/*.npy"), key=lambda file: file.name)):
        np.save(turn := root / f"{number:02}.npy", np.load(file)[: 8 + number % 11])
        rows.append(f"{turn.name},{file.parent.name},{'train' if number < 24 else 'test'}")
    (root / "clips.csv").write_text("\n".join(rows))
    return {"manifest": root / "clips.csv", "layout": "coco17", "val_rounds": 0, "batch_size": 8, "epoch_clips": 1}


class Reseed(Callback):
    def on_train_epoch_start(self, trainer, module):
        torch.manual_seed(trainer.current_epoch)


def fit(clips, folder, workers=0, checkpoint=None, **settings):
    seed_everything(3, verbose=False)
    branch = DeepTemporal(hidden=8, layers=1, steps=4)
    branch.initial_weights = lambda net: {"head.bias": torch.ones(3)}
    data = Folder(**clips, num_workers=workers)
    saving = ModelCheckpoint(folder, "{epoch}", save_top_k=-1)
    Trainer(max_epochs=3, callbacks=[Reseed(), saving], **QUIET, **settings).fit(branch, data, ckpt_path=checkpoint)
    return branch.state_dict()


def test_an_epochs_order_depends_on_the_seed_and_the_epoch_alone():
    def order(seed, *epochs):
        sampler = RepeatSampler(10, 25, seed)
        return [sampler.set_epoch(epoch) or list(sampler) for epoch in epochs][-1]

    assert order(0, 2) == order(0, 0, 1, 2, 2)
    assert order(0, 1) != order(0, 2) != order(1, 2)
    assert sorted(order(0, 2)[:20]) == sorted([*range(10)] * 2)


@pytest.mark.parametrize(("workers", "precision"), [(0, "32-true"), (1, "bf16-mixed")])
def test_a_resumed_fit_ends_as_an_unbroken_one(clips, tmp_path, workers, precision):
    whole = fit(clips, tmp_path / "whole", workers, precision=precision)
    resumed = fit(clips, tmp_path / "resumed", workers, tmp_path / "whole/epoch=0.ckpt", precision=precision)
    assert all(torch.equal(whole[name], resumed[name]) for name in whole)


def test_calibration_takes_a_sample_that_no_order_of_classes_biases(clips):
    (data := Folder(**clips)).setup()
    (batch,) = data.training_clips(8)  # every third clip would be one class
    assert len(set(batch["groups"].tolist())) == 8 and batch["targets"].any(0).all()
    assert torch.cat([batch["groups"] for batch in data.training_clips()]).tolist() == list(range(24))


def test_rows_past_the_memory_come_back_in_small_blocks():
    whole = torch.arange(2000.0).reshape(500, 2, 2)
    rows = FeatureMatrix(whole.split(7), memory=100 * 16)
    assert not rows.in_memory and max(map(len, rows)) < 10
    assert torch.equal(torch.cat(list(rows.map(torch.neg).map(lambda block: block + 1))), 1 - whole)
    torch.testing.assert_close(rows.mean(), whole.mean(0))
    some, numbers = rows.sample(torch.arange(500))
    assert len(set(numbers.tolist())) == 100 and torch.equal(some, whole[numbers])


@pytest.mark.parametrize(("count", "features"), [(60, 90), (700, 600), (200, 10)])
@pytest.mark.parametrize("make", [lambda size: Ridge(torch.ones(size), 3), lambda size: LinearSVM(size, 3)])
def test_a_linear_model_is_the_same_from_disk_as_from_memory(make, count, features):
    torch.manual_seed(0)
    targets = torch.eye(3)[torch.arange(count) % 3]
    x = (torch.randn(count, features) + targets @ torch.randn(3, features) + 1) / features**0.5
    on_disk = FeatureMatrix(x.split(32), memory=x.nbytes - 1)
    assert not on_disk.in_memory
    expected = make(features).fit(x, targets)(x)
    assert (expected.argmax(1) == targets.argmax(1)).float().mean() > 0.9
    torch.testing.assert_close(make(features).fit(on_disk, targets)(x), expected, atol=0.02, rtol=0)


def test_a_warm_catalog_reads_one_entry_and_still_sees_a_changed_or_broken_file(tmp_path, monkeypatch):
    monkeypatch.setenv("ACTREC_CACHE", str(tmp_path / "cache"))
    data = Folder(root=write_arrays(tmp_path / "data"), layout="coco17")
    (tmp_path / "data/nod/p0.npy").write_bytes(b"broken")
    first = read_catalog(data)
    (metadata,) = (tmp_path / "cache").glob("*/facts")
    shutil.rmtree(metadata)
    second = read_catalog(data)
    assert second.metadata == first.metadata and len(second.problems) == 1 and not metadata.exists()
    np.save(tmp_path / "data/nod/p1.npy", np.load(tmp_path / "data/nod/p1.npy")[:15])
    assert sorted(each.seconds for each in read_catalog(data).metadata.values())[:2] == [15 / 30, 20 / 30]


def test_nothing_is_written_beside_the_data(figures, tmp_path):
    def stamps():
        return {stamp(path) for path in [figures, *figures.rglob("*")]}

    before = stamps()
    experiment("folder", figures, tmp_path / "run", *TWO_GROUPS, *only("attention", "pose"), "--data.val_rounds=0")
    assert stamps() == before


@pytest.mark.slow
def test_loader_processes_extract_the_same_features(figures, tmp_path, monkeypatch):
    caches, asked = [], []
    monkeypatch.setattr(
        extraction, "Parallel", lambda workers, **more: asked.append(workers) or Parallel(workers, **more)
    )
    for workers in (0, 2):
        monkeypatch.setenv("ACTREC_CACHE", str(cache := tmp_path / f"cache{workers}"))
        options = [*TWO_GROUPS, *only("probe", "pcnn", "ridge"), "--data.val_rounds=0", f"--data.num_workers={workers}"]
        experiment("folder", figures, tmp_path / f"run{workers}", *options)
        caches.append({path.name: load_features(path) for path in cache.glob("v*/features/*/*.npy")})
        assert set(asked) == {workers} - {0}
    assert len(caches[0]) == 3 * 24 and caches[0].keys() == caches[1].keys()
    for name, features in caches[0].items():
        np.testing.assert_array_equal(caches[1][name], features)


def test_near_copies_are_chained_across_blocks():
    random = np.random.default_rng(0)
    source = random.integers(0, 40, 500)
    colours = random.normal(size=(40, 64))[source] + random.normal(0, 0.05, (500, 64))
    groups, relinked = near_copies(colours, np.eye(2)[np.arange(500) % 2])
    assert relinked == 0 and np.array_equal(groups[:, None] == groups, source[:, None] == source)
