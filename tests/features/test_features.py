import pickle
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from actrec.branches.appearance.features import JointFeatures
from actrec.branches.attention.features import Cubes
from actrec.branches.pcnn.features import PartFeatures
from actrec.errors import ActrecError
from actrec.features.backbones import Backbone
from actrec.features.backbones.encoder import Encoder
from actrec.features.clip import ClipReader, JointSource, spread_times
from actrec.features.device import CPU, TorchBackend
from actrec.features.flow import flow_picture
from actrec.features.joints import Joints
from actrec.features.regions import Person, crop, find_box
from actrec.layouts import PENN13
from actrec.readers.video import Video
from actrec.records import Recording
from tests.running import TWO_GROUPS, experiment, only

TINY = Backbone("test_vit", 48, pretrained=False)
VIDEOS = Path(__file__).parents[1] / "awkward_video"


def test_frames_are_sampled_by_time():
    """50, then 10, then 25 frames a second: the middles of four quarters are at 0.6, 1.8, 3.0 and 4.2 s."""
    video = Video(VIDEOS / "vfr.mp4")
    sample = ClipReader.of(video, JointSource(())).sample(Cubes(frames=4, backbone=TINY, grid=1))
    np.testing.assert_array_equal([frame.rgb for frame in sample.frames], video.read([30, 42, 54, 75]))


def test_the_backbones_frames_are_among_the_estimators():
    assert set(spread_times(3.7, 8)) < set(spread_times(3.7, 40))


def with_joints(video):
    return ClipReader(Recording("x", video=video, skeleton=video.with_suffix(".npz")), JointSource(PENN13))


def test_a_crop_that_two_extractors_ask_for_is_encoded_once(figures):
    extractors = [Cubes(frames=4, backbone=TINY, grid=2, person_backbone=TINY), JointFeatures(frames=4, backbone=TINY)]
    clips = [with_joints(figures / action / "actor00_take0.mp4").prepare(extractors) for action in ("wave", "squat")]
    pictures = []
    with torch.nn.modules.module.register_module_forward_pre_hook(
        lambda module, inputs: pictures.append(len(inputs[0])) if isinstance(module, Encoder) else None
    ):
        cubes, joints = CPU.extract(pickle.loads(pickle.dumps(clips)))[0].values()  # as a loader process sends them
    assert pictures == [2 * 8]
    assert (cubes.shape, joints.shape) == ((4, 5 + 17, 64), (4, 13, 64))
    assert cubes.dtype == joints.dtype == np.float16


def test_a_batch_gives_each_clip_its_own_features(figures):
    """The clips differ in length, one shows nobody, one has no video, and one wants a single extractor."""
    extractors = [Cubes(frames=6, backbone=TINY, grid=2, person_backbone=TINY), JointFeatures(frames=6, backbone=TINY)]
    extractors += [PartFeatures(frames=2, backbone=TINY), Joints()]
    wave, squat = (figures / action / "actor00_take0.mp4" for action in ("wave", "squat"))
    readers = [
        with_joints(wave),
        ClipReader.of(Video(squat), JointSource(PENN13)),
        with_joints(squat).part(1, 1.15),
        ClipReader(Recording("x", skeleton=wave.with_suffix(".npz")), JointSource(PENN13)),
    ]
    clips = [*(each.prepare(extractors) for each in readers), with_joints(squat).prepare(extractors[1:2])]
    together = CPU.extract(clips)
    steps = [[len(features) for features in clip.values()] for clip in together]
    assert steps == [[6, 6, 2, 40], [6, 0, 0, 0], [3, 3, 2, 3], [0, 0, 0, 40], [6]]
    assert not together[1][extractors[0]][:, 5:].any()
    for clip, batched in zip(clips, together, strict=True):
        for extractor, alone in CPU.extract([clip])[0].items():
            np.testing.assert_allclose(batched[extractor], alone, rtol=2e-3, atol=1e-4)


def test_joints_stay_in_step_with_a_part_of_the_video(figures):
    video = figures / "raise_arms/actor00_take0.mp4"
    part = Recording("x", video=video, skeleton=video.with_suffix(".npz"), start=1, end=1.5)
    clip = ClipReader(part, JointSource(PENN13))
    first, _ = clip.sample(JointFeatures(frames=2, backbone=TINY)).frames
    assert clip.skeleton.confidence.shape[1] == 10
    np.testing.assert_array_equal(first.rgb, Video(video).read([22])[0])
    np.testing.assert_allclose(first.person.points, np.load(part.skeleton)["image"][22])


@pytest.mark.parametrize(
    ("region", "box"),
    [
        ("left_hand", (70, 60, 230, 220)),
        ("right_hand", None),
        ("upper_body", (40, -60, 210, 260)),
        ("full_body", (30, -60, 210, 460)),
        ("frame", (0, 0, 640, 480)),
    ],
)
def test_the_regions_of_a_person_of_scale_2(region, box):
    layout = ("head", "left_wrist", "right_wrist", "left_hip", "left_ankle")
    points = np.array([[100, 0], [150, 140], [0, 0], [100, 200], [90, 400]])
    person = Person(layout, np.array([True, True, False, True, True]), points, None)
    assert find_box(region, np.zeros((480, 640, 3)), person) == box


def test_outside_the_image_is_grey():
    image = np.full((4, 4, 3), 255, np.uint8)
    assert crop(image, (-2, 2, 2, 6), 4)[..., 0].tolist() == [[128, 128, 255, 255]] * 2 + [[128] * 4] * 2
    assert (crop(image, (10, 10, 14, 14), 4) == 128).all()


@pytest.mark.parametrize(("seconds", "expected"), [(0.04, (128 + 48, 128 - 64, 128 + 80)), (0.08, (152, 96, 168))])
def test_flow_is_x_y_and_magnitude_times_16_plus_128(seconds, expected):
    frame = cv2.resize(np.random.default_rng(0).integers(0, 255, (24, 32, 3), np.uint8), (320, 240))
    picture = flow_picture(frame, np.roll(frame, (-4, 3), (0, 1)), seconds)
    np.testing.assert_allclose(np.median(picture, (0, 1)), expected, atol=2)


@pytest.mark.parametrize("name", ["resnet5O", "resnet18.nonsense"])
def test_an_unknown_backbone_is_named(name):
    with pytest.raises(ActrecError, match=name):
        Backbone(name, 64).fingerprint()


def test_features_of_another_precision_are_not_taken_from_the_cache(figures, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("ACTREC_CACHE", str(tmp_path / "cache"))
    options = [*TWO_GROUPS, "--data.val_rounds=0", "--model.person_size=null"]
    for precision, cached in (("32", 0), ("16-mixed", 0), ("32", 24)):
        monkeypatch.setattr(TorchBackend, "precision", lambda *_, precision=precision: precision)  # as a GPU sets it
        experiment("folder", figures, tmp_path / "run", *options, *only("probe"))
        assert f"Features: {cached} clips are cached" in capsys.readouterr().err
