"""One extractor of a user's serves training, prediction, timelines and exports."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import yaml
from torch import nn

from actrec import Branch, Classifier, Net, Recognizer, Segments, Timeline, read_frames
from tests.export.test_export import assert_matches, write_clip
from tests.features import video_network
from tests.inference.test_predict import assert_predictions_equal_saved_scores
from tests.running import TINY, TWO_GROUPS, actrec


@dataclass(kw_only=True, eq=False)
class Head(Net):
    features: int

    def __post_init__(self):
        self.layers = nn.Sequential(nn.LayerNorm(self.features), nn.Linear(self.features, self.classes))

    def forward(self, features, mask):
        return self.layers(features.mean(1))


@dataclass(kw_only=True, eq=False)
class VideoBranch(Branch):
    def extractor(self):
        return video_network.Volumes()

    def make_classifier(self, spec):
        return Classifier(Segments(1), self.make_net(Head, spec, features=spec.shape[-1]))


@pytest.fixture(scope="module")
def run(figures, tmp_path_factory):
    home = tmp_path_factory.mktemp("video_network")
    recipe = {"data": "data_modules.Folder", "branches": {"video": {"model": f"{__name__}.VideoBranch"}}}
    (home / "video.yaml").write_text(yaml.safe_dump(recipe))
    options = [*TINY, *TWO_GROUPS, "--trainer.max_epochs=10", "--model.lr=0.05"]
    assert actrec("experiment", home / "video.yaml", "--data.root", figures, "--out", home / "run", *options) == 0
    return home / "run"


def test_prediction_gives_the_experiments_scores(run, figures):
    assert_predictions_equal_saved_scores(run, figures, 0)


def test_a_timeline_gives_the_network_whole_windows(run, figures):
    recognizer, clip = Recognizer.load(run, 0), figures / "squat/actor01_take0.mp4"
    timeline = Timeline(recognizer, fps=20, window=2, threshold=0, label_unfamiliar=True)
    for rgb in (frames := read_frames(clip)):
        timeline.push(rgb)
    [ticks] = (subject.ticks for subject in timeline._subjects.values())
    shown = [round(tick.seconds * 20) for tick in ticks]
    assert len(shown) == 8
    expected = recognizer.predict(frames[shown], fps=4)
    found = timeline._classify(list(ticks)).fused
    np.testing.assert_allclose(found, [expected.scores[name] for name in recognizer.labels.names], atol=1e-4)
    assert timeline.finish()


def test_its_export_runs_without_torch(run, figures, tmp_path, capsys, monkeypatch):
    folder = tmp_path / "export"
    assert actrec("export", run, folder) == 0
    assert f"Copy {video_network.__name__} into the export" in capsys.readouterr().err
    assert (folder / "extractors/video.onnx").is_file()
    (home := folder / Path(*video_network.__name__.split(".")[:-1])).mkdir(parents=True)
    shutil.copy(video_network.__file__, home)
    monkeypatch.setenv("ACTREC_TRUST", video_network.__name__)
    clips = [figures / "wave/actor00_take0.mp4", write_clip(tmp_path / "short.mp4", figures, 3)]
    assert_matches(folder, Recognizer.load(run), clips)
