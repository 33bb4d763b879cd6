"""Anatomy, rotations, augmentation and the skeleton extractor."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from actrec.errors import ActrecError
from actrec.features.joints import Joints
from actrec.layers.skeleton.augment import Augment
from actrec.layers.skeleton.body import Body
from actrec.layouts import BLAZEPOSE33, COCO17, KINECT20, LAYOUTS, PENN13
from actrec.pose.anatomy import anatomy, side_and_part
from actrec.pose.geometry import axes, best_rotation, hip_axes, mean_shape
from actrec.records import Skeleton

# A pose in the PENN13 layout, Y up, whose limb bones are all 1 long and whose hips lie about the origin.
STANDING = np.array(
    [
        [0, 2, 0.2],
        *([side * x, y, z] for x, y, z in [(0.6, 1.5, 0), (0.6, 0.5, 0), (0.6, 0.5, 1)] for side in (-1, 1)),
        *([side * 0.3, y, 0] for y in (0, -1, -2) for side in (-1, 1)),
    ]
)


def walk(frames=9):
    return (STANDING + np.arange(frames)[:, None, None] * [0.25, 0, 0])[None]


def seen(points):
    return np.ones(points.shape[:-1], np.float32)


def describe(world, confidence=None, **settings):
    confidence = seen(world) if confidence is None else confidence
    return Joints(**settings).describe(Skeleton(PENN13, confidence, world=world)).astype(float)


def names(layout, group):
    return {layout[joint] for joint in group}


@pytest.mark.parametrize(
    "name",
    [
        "LShoulder",
        "ShoulderLeft",
        "l_shoulder",
        "LEFT_SHOULDER",
        "left shoulder",
        "lshoulder",
        "Shoulder.L",
        "SHOULDERLEFT",
        "rig:LeftShoulder",
    ],
)
def test_names_are_read_however_they_are_spelt(name):
    assert side_and_part(name) == ("left", "shoulder")


def test_names_that_only_start_like_a_side_have_none():
    assert [side_and_part(name) for name in ("root", "leg", "ring_tip", "HipCenter")] == [
        ("", "pelvis"),
        ("", "knee"),
        ("", "ringtip"),
        ("", "pelvis"),
    ]


def test_bones_skip_the_joints_that_a_layout_lacks():
    parents = dict(zip(COCO17, anatomy(COCO17).parents, strict=True))
    assert names(COCO17, parents["left_wrist"]) == {"left_elbow"}
    assert names(COCO17, parents["left_hip"]) == {"left_hip", "right_hip"}
    assert names(COCO17, parents["nose"]) == {"left_shoulder", "right_shoulder"}
    assert names(KINECT20, anatomy(KINECT20).parents[KINECT20.index("head")]) == {"thorax"}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_every_layout_has_twins_and_the_same_main_joints(layout):
    body = anatomy(layout)
    other = {"left": "right", "right": "left"}
    expected = ["_".join(other.get(word, word) for word in name.split("_")) for name in layout]
    assert [layout[twin] for twin in body.mirror] == expected
    assert names(layout, body.main[1:]) == set(PENN13[1:])


def test_unknown_names_form_chains_and_still_pair_up():
    body = anatomy(("tail1", "tail2", "tail3", "fin_l", "fin_r"))
    assert body.parents[:3] == ((0,), (0,), (1,))
    assert body.mirror == (0, 1, 2, 4, 3)
    assert body.main == body.centre == (0, 1, 2, 3, 4)
    assert not body.top


@pytest.mark.parametrize("size", [2, 3])
def test_best_rotation_is_the_corrected_svd(size):
    reference, poses = np.random.default_rng(0).normal(size=(2, 200, 13, size))
    x1, x2 = (points - points.mean(1, keepdims=True) for points in (reference, poses))
    u, _, vt = np.linalg.svd(x1.mT @ x2)
    reflections = np.linalg.det(u @ vt) < 0
    assert reflections.any()
    u[reflections, :, -1] *= -1
    found = best_rotation(torch.tensor(reference).float(), torch.tensor(poses).float())
    np.testing.assert_allclose(found, u @ vt, atol=1e-3)


@pytest.mark.parametrize("angles", [(0, np.pi, 0), (np.pi, 0, 0), (0.3, -2, 1), (0, 0, 0)])
def test_best_rotation_undoes_a_turn(angles):
    turn = Rotation.from_rotvec(angles).as_matrix()
    found = best_rotation(torch.tensor(STANDING), torch.tensor(STANDING @ turn.T + 5))
    np.testing.assert_allclose(found, turn.T, atol=1e-6)


@pytest.mark.parametrize("size", [2, 3])
def test_no_direction_means_no_turn(size):
    nothing = torch.zeros(4, size)
    np.testing.assert_allclose(best_rotation(nothing, nothing), np.eye(size), atol=1e-6)
    np.testing.assert_allclose(axes(nothing[0], nothing[0]), np.eye(size), atol=1e-6)


def test_hip_axes_follow_the_hips_exactly_and_the_spine_as_far_as_they_can():
    rotation = hip_axes(torch.tensor([0.0, 0, 2]), torch.tensor([0.0, 3, 1]))
    np.testing.assert_allclose(rotation, [[0, 0, 1], [0, 1, 0], [-1, 0, 0]], atol=1e-6)


def test_the_mean_shape_of_turned_copies_is_that_shape():
    turns = Rotation.random(20, random_state=0).as_matrix()
    shape = mean_shape(torch.tensor(STANDING @ turns.mT))
    np.testing.assert_allclose(torch.pdist(shape), torch.pdist(torch.tensor(STANDING)), atol=1e-6)


def augmented(**settings):
    torch.manual_seed(0)
    nothing = Augment(yaw=0, tilt=0, stretch=0, build=0)
    points = torch.tensor(STANDING).float().expand(200, 1, 1, -1, -1)
    return replace(nothing, **settings)(points, Body(PENN13, (1, 13, 5)))[:, 0, 0].numpy()


def test_yaw_keeps_heights_and_stays_in_its_range():
    points = augmented(yaw=0.5)
    np.testing.assert_allclose(points[..., 1] - STANDING[:, 1], 0, atol=1e-6)
    hip = points[:, PENN13.index("left_hip")]
    assert 0.48 < np.abs(np.arctan2(hip[:, 2], hip[:, 0])).max() <= 0.5


def test_build_lengthens_twin_bones_alike_without_turning_them():
    points = augmented(build=0.2)
    right, left = (points[:, 11:] - points[:, 9:11]).swapaxes(0, 1)
    np.testing.assert_allclose(left, right, atol=1e-5)
    np.testing.assert_allclose(left[:, ::2], 0, atol=1e-5)
    assert 0.15 < np.abs(left[:, 1] + 1).max() <= 0.2


@pytest.mark.parametrize("unit", [1e-3, 1, 1e6])
def test_joints_are_in_limb_lengths_from_the_usual_place(unit):
    features = describe((walk() + 30) * unit)
    assert features.shape == (9, 2, 13, 5)
    np.testing.assert_allclose(features[:, 0, :, :3], walk()[0] - [1, 0, 0], atol=2e-3)
    assert not features[:, 1].any()


def test_image_rows_count_upwards():
    image = walk()[..., :2] * [40, -40] + 300
    features = Joints().describe(Skeleton(PENN13, seen(image), image=image))
    assert features.shape[-1] == 4
    assert features[0, 0, 0, 1] > 2


def test_unseen_joints_are_interpolated_and_empty_ends_dropped():
    world, confidence = walk(11), seen(walk(11))
    confidence[0, [0, 10]] = confidence[0, 3:6, 5] = confidence[0, 7] = 0
    world[confidence == 0] = 0
    features = describe(world, confidence)
    np.testing.assert_allclose(features[..., :3], describe(walk(9))[..., :3], atol=2e-3)
    np.testing.assert_array_equal(features[:, 0, :, 3], confidence[0, 1:10])


def test_a_joint_never_seen_takes_its_twins_or_its_parents_place():
    world, confidence = walk(), seen(walk())
    confidence[..., [5, 11, 12]] = 0
    world[confidence == 0] = 999
    points = describe(world, confidence)[:, 0, :, :3]
    np.testing.assert_array_equal(points[:, 5], points[:, 6])
    assert np.abs(points[:, 11] - points[:, 9]).max() < 0.7


def test_long_clips_are_thinned_evenly_but_keep_their_speed():
    world = walk(4000)
    world[..., 0] = STANDING[:, 0] + np.linspace(-4, 4, 4000)[:, None]
    world[0, ::2, 0, 1] += 0.1
    features = describe(world, max_frames=4)
    np.testing.assert_allclose(features[:, 0, 0, 0], [-3, -1, 1, 3], atol=5e-3)
    np.testing.assert_allclose(features[:, 0, 0, 4], 0.1, atol=1e-3)


def test_the_second_person_keeps_their_place_beside_the_first():
    features = describe(np.concatenate([walk(), walk() + np.array([0, 0, 3]), walk() + 50]))
    np.testing.assert_allclose(features[:, 1, :, :3] - features[:, 0, :, :3] - [0, 0, 3], 0, atol=5e-3)


def test_nobody_one_frame_and_one_point():
    assert describe(walk(), 0 * seen(walk())).shape == (0, 2, 13, 5)
    assert describe(walk(1)).shape == (1, 2, 13, 5)
    assert not describe(0 * walk())[..., :3].any()


def test_an_estimators_depth_joins_the_images_motion():
    world = np.broadcast_to(STANDING * [0.3, -0.3, 0.3], walk().shape)
    image = walk()[..., :2] * [50, -50] + 200
    skeleton = Skeleton(PENN13, seen(world), world=world, image=image)
    np.testing.assert_allclose(Joints().describe(skeleton), describe(walk() * [1, -1, 1]), atol=5e-3)
    assert not np.ptp(Joints(dimensions=3).describe(skeleton), axis=0).any()


def test_forced_dimensions_are_declared_and_checked():
    assert [Joints(dimensions=size).needs for size in (2, 3)] == [{"2D joints"}, {"3D joints"}]
    flat = Skeleton(BLAZEPOSE33, np.ones((1, 2, 33)), image=np.ones((1, 2, 33, 2)))
    with pytest.raises(ActrecError, match="no 3D joints"):
        Joints(dimensions=3).describe(flat)
