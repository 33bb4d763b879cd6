import av
import cv2
import numpy as np
import pytest
import torch
from scipy.stats import norm

from actrec import Recognizer, Trajectories
from actrec.branches.trajectories.camera import camera_motion, project
from actrec.branches.trajectories.histograms import cell_histograms, sum_patches
from actrec.branches.trajectories.network import FisherVector
from actrec.branches.trajectories.reservoir import sample_rows
from actrec.branches.trajectories.tracks import SIZES, WIDTH, follow
from actrec.errors import ActrecError
from actrec.readers.video import Video
from actrec.records import Skeleton
from actrec.storage.files import read_json
from tests.branches.building import build
from tests.export.test_export import assert_matches
from tests.running import actrec

SMALL = {"side": 96, "scales": 1}


def texture(side, seed):
    noise = cv2.GaussianBlur(np.random.default_rng(seed).random((side, side)), None, 1.5)
    return cv2.normalize(noise, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)


def scene(count, move=(0, 0), pan=(0, 0), side=128, patch=40, seed=0, blank=False):
    """A square that starts in the middle and has its own `move` a frame, while all the picture slides by `pan`."""
    backdrop, square, frames = texture(4 * side, seed) * (not blank), texture(patch, seed + 1), []
    for step in np.arange(count):
        world = backdrop.copy()
        x, y = 2 * side - patch // 2 + step * np.array(move)
        world[y : y + patch, x : x + patch] = square
        x, y = 3 * side // 2 - step * np.array(pan)
        frames.append(world[y : y + side, x : x + side].copy())
    return frames


def write(path, frames, fps=25):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", fps, {"qp": "0", "preset": "ultrafast"})
        stream.height, stream.width = frames[0].shape
        for frame in [*(av.VideoFrame.from_ndarray(each, "gray") for each in frames), None]:
            container.mux(stream.encode(frame))
    return path


def tracked(frames, scales=1):
    found = list(follow(frames, 0.04, 15, scales, 5))
    return np.concatenate([each.paths for each in found]), np.concatenate([each.descriptors for each in found])


def parts(descriptors):
    rows = descriptors.reshape(-1, WIDTH).astype(float)
    return dict(zip(SIZES, np.split(rows[rows.any(1)], np.cumsum(list(SIZES.values()))[:-1], 1), strict=True))


@pytest.mark.parametrize("pan", [(0, 0), (-2, 1)])
def test_tracks_hold_the_squares_own_motion_whatever_the_camera_does(pan):
    paths, descriptors = tracked(scene(16, move=(0, 2), pan=pan))
    assert np.mean(np.abs(paths[:, 0, 0] - 64) < 30) > 0.95
    inner = (np.abs(paths[:, 0] - 64) < 12).all(1)  # flow blurs across the square's edge
    assert inner.sum() == 16
    np.testing.assert_allclose(paths[inner, -1] - paths[inner, 0], [14 * np.add((0, 2), pan)] * 16, atol=1)
    described = parts(descriptors[inner])
    np.testing.assert_allclose(np.median(described.pop("shape"), 0), [0, 1 / 15] * 15, atol=0.005)
    assert np.square(described["hof"]).reshape(-1, 9).sum(0).argmax() == 2  # 90°, which is down
    for histograms in described.values():
        np.testing.assert_allclose(np.linalg.norm(histograms, axis=1), 1, atol=0.01)


def test_coarser_scales_add_tracks_at_the_same_speed():
    frames = scene(16, move=(2, 0), side=160, patch=56)
    fine, every = tracked(frames)[0], tracked(frames, scales=8)[0]
    assert 1.5 * len(fine) < len(every)
    np.testing.assert_allclose(np.median(np.diff(every[len(fine) :], axis=1), (0, 1)), (2, 0), atol=0.2)


def test_a_pan_alone_leaves_no_track():
    assert not len(tracked(scene(18, pan=(2, -1)))[0])


def test_the_camera_is_fitted_to_the_background_even_where_the_subject_fills_more():
    corners = np.array([[0.0, 0], [159, 0], [0, 159], [159, 159]])
    first, second = scene(2, move=(4, 0), pan=(-2, 1), side=160, patch=112)
    np.testing.assert_allclose(project(corners, camera_motion(first, second)), corners + np.array([-2, 1]), atol=0.3)


def test_a_subject_on_a_blank_backdrop_is_not_taken_for_the_camera():
    assert (camera_motion(*scene(2, move=(3, 0), blank=True)) == np.eye(3)).all()


def test_histograms_of_a_ramp_and_a_shear():
    y, x = np.mgrid[:64, :64].astype(np.float32)
    flow = np.dstack([np.where(x < 32, -y / 8, 0), 0 * y])
    cells = cell_histograms(3 * x + y, flow)
    histograms = sum_patches([cells, cells], np.array([[[31.5, 31.5]] * 2]))[0] / (2 * 16)  # the mean of a pixel
    hog, hof, mbh_x, mbh_y = np.split(histograms, [8, 17, 25], 1)
    np.testing.assert_allclose(hog, [[4, 2 * 2**0.5, 0, 0, 0, 0, 0, 0]] * 4, atol=1e-4)  # (6, 2) = (4, 0) + (2, 2)
    np.testing.assert_allclose(hof, np.eye(9)[[4, 8, 4, 8]] * np.c_[[23.5 / 8, 1, 39.5 / 8, 1]], atol=1e-4)
    assert mbh_x[1, 0] == pytest.approx(23.5 / 8 / 16)  # the edge at x = 32, in one column of 16
    assert mbh_x[0, 6] == pytest.approx(0.25 * 15 / 16)
    assert not mbh_y.any()


def test_the_frame_rate_does_not_change_the_tracks(tmp_path):
    frames, extractor = scene(40, move=(1, 0), side=96, patch=24), Trajectories(**SMALL).extractor()
    fast = extractor.describe(Video(write(tmp_path / "50.mp4", frames, 50)))
    np.testing.assert_array_equal(fast, extractor.describe(Video(write(tmp_path / "25.mp4", frames[::2]))))
    slow = extractor.describe(Video(write(tmp_path / "12.mp4", frames[::4], 12)))
    np.testing.assert_allclose(*(np.median(parts(each)["shape"], 0) for each in (slow, fast)), atol=0.01)


def test_a_long_clip_is_read_in_stretches_from_all_over_it(tmp_path):
    there = scene(10, move=(2, 0), side=64, patch=20)
    video = Video(write(tmp_path / "long.mp4", [there[0]] * 300 + (there + there[::-1]) * 15))
    extractor = Trajectories(side=64, scales=1, max_frames=120, tracks=40).extractor()
    counts = [len(each.paths) for each in extractor.follow(video)]
    assert len(counts) == 2 * 59
    assert sum(counts[:59]) == 0 < 40 < sum(counts[59:])
    features = extractor.describe(video)
    assert (features.shape, features.dtype, features.any(-1).sum()) == ((2, 32, WIDTH), np.float16, 40)


@pytest.mark.parametrize(
    ("frames", "abstains"),
    [
        (scene(1), True),
        (scene(3, move=(3, 0)), True),
        (scene(20), True),
        ([np.zeros((2, 400), np.uint8)] * 20, True),
        (scene(5, move=(4, 0)), False),
    ],
    ids=["one frame", "three frames", "still", "blank sliver", "five frames"],
)
def test_still_and_short_clips(tmp_path, frames, abstains):
    features = Trajectories(**SMALL).extractor().describe(Video(write(tmp_path / "a.mp4", frames)))
    assert (len(features) == 0) == abstains
    assert np.isfinite(features).all()


def test_a_sample_favours_no_block():
    rows = sample_rows(np.arange(10_000).reshape(100, 100, 1), 1000, seed=0)
    assert len(np.unique(rows)) == 1000
    assert np.bincount(rows[:, 0] // 2500) == pytest.approx([250] * 4, abs=45)


def test_the_fisher_vector_agrees_with_its_formula():
    random, encoder = np.random.default_rng(0), FisherVector(6, 4)
    centre, axes, means = random.normal(size=6), random.normal(size=(3, 6)) / 2, random.normal(size=(4, 3))
    weights, sigmas, rows = random.dirichlet([3] * 4), random.uniform(0.5, 2, (4, 3)), random.normal(size=(30, 6))
    state = {"centre": centre, "axes": axes, "weights": weights, "means": means, "variances": sigmas**2}
    encoder.load_state_dict({name: torch.from_numpy(value) for name, value in state.items()})
    expected = np.zeros((4, 2, 3))
    for x in (rows[:25] - centre) @ axes.T:
        density = weights * norm.pdf(x, means, sigmas).prod(1)
        for k, share in enumerate(density / density.sum()):
            z = (x - means[k]) / sigmas[k]
            expected[k] += share * z / (25 * weights[k] ** 0.5), share * (z**2 - 1) / (25 * (2 * weights[k]) ** 0.5)
    expected = np.sign(expected) * np.abs(expected) ** 0.5
    found = encoder(torch.from_numpy(rows).float()[None], torch.arange(30)[None] < 25)
    np.testing.assert_allclose(found[0], expected.ravel() / np.linalg.norm(expected), atol=1e-4)


def test_fewer_tracks_than_gaussians_can_be_fitted():
    features = torch.zeros(2, 1, 32, WIDTH).half()
    features[:, 0, 0] = torch.rand(2, WIDTH, generator=torch.Generator().manual_seed(0))
    batch = {"features": features, "lengths": torch.ones(2).long(), "targets": torch.eye(2)}
    branch = Trajectories(gaussians=4)
    build(branch, (32, WIDTH), classes=2)
    branch.eval().calibrate([batch])
    branch.fit_head([batch])
    assert branch.predict_step(batch).argmax(-1).tolist() == [0, 1]


@pytest.mark.parametrize("setting", [{"side": 31}, {"fps": 0}, {"max_frames": 3}, {"samples": 15}, {"spacing": 33}])
def test_a_setting_out_of_range_is_named(setting):
    with pytest.raises(ActrecError, match=next(iter(setting))):
        Trajectories(**setting)


def test_an_experiment_tells_directions_apart_and_exports(tmp_path):
    for person in range(3):
        for number, (name, move) in enumerate({"down": (0, 1), "left": (-1, 0), "right": (1, 0)}.items()):
            frames = scene(18, 2 * np.array(move), (0, person - 1), 96, 20, seed=10 * person + 2 * number)
            write(tmp_path / f"clips/{name}/p{person}.mp4", frames)
    recipe = tmp_path / "tracks.yaml"
    recipe.write_text(
        "data: {class_path: data_modules.Folder, init_args: {group_pattern: 'p(\\d)', val_rounds: 0}}\n"
        "branches: {trajectories: {model: {class_path: actrec.Trajectories}}}\n"
        "model: {side: 96, scales: 2, gaussians: 2, samples: 300}\n"
    )
    run = tmp_path / "run"
    assert actrec("experiment", recipe, "--data.root", tmp_path / "clips", "--out", run, "--workers=1") == 0
    assert read_json(run / "results.json")["scores"]["trajectories"] == 1
    assert actrec("export", run, tmp_path / "export") == 0
    new = write(tmp_path / "new.mp4", scene(18, (-2, 0), side=96, patch=20, seed=99))
    answers = assert_matches(tmp_path / "export", Recognizer.load(run), [new, write(tmp_path / "still.mp4", scene(9))])
    assert [answer["label"] for answer in answers] == ["left", None]
    (shared := (recognizer := Recognizer.load(run)).open(new)).others = [Skeleton(("head",), np.ones((1, 1, 1)))]
    assert len(recognizer.features(shared)["trajectories"]) == 0
