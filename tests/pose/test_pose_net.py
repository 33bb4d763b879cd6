from dataclasses import astuple

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from actrec.errors import ActrecError
from actrec.layouts import KINECT20, MPII16, PENN13
from actrec.pose.anatomy import anatomy
from actrec.pose.squares import ROOM, Square
from actrec.pose.trainable.crops import cut, mirror_some, random_squares, to_crop, true_squares
from actrec.pose.trainable.module import PoseEstimator, pose_loss
from actrec.pose.trainable.network import Estimate, PoseNet, soft_argmax
from actrec.pose.trainable.targets import KNOWN, KNOWN_3D, LOCATION, POINT, as_fractions, make_targets, matching
from data_modules.demo.figures import Posture, joints
from tests.fake_datasets import figure, fractions

ALL = np.ones((1, 13), bool)


def posed():
    """A figure on the targets' own axes, with its left arm towards the camera, and its pixels."""
    body = joints(Posture(arms_forward=(80, 0)), np.ones(4)) * (1, -1, -1)
    body -= body[[PENN13.index("left_hip"), PENN13.index("right_hip")]].mean(0)
    return body[None], 100 + 50 * body[None, :, :2]


def test_soft_argmax_lies_between_cells():
    maps = torch.zeros(8, 8)
    maps[2, 4], maps[2, 5] = 0.75, 0.25
    assert soft_argmax(maps).tolist() == [4.75 / 8, 2.5 / 8]


@pytest.mark.parametrize("axes", [(1, 1, 1), (1, -1, -1), (-1, -1, 1)], ids=["Human3.6M", "demo", "BlazePose"])
def test_every_sources_axes_give_the_same_targets(axes):
    body, image = posed()
    targets = make_targets(PENN13, ALL, image, body * axes + (1, 2, 5))
    assert targets[..., KNOWN_3D].all() and targets[0, PENN13.index("left_wrist"), LOCATION][2] < -0.4
    np.testing.assert_allclose(targets[..., LOCATION], body, atol=1e-5)


def test_a_kinects_mirror_image_is_labelled_as_any_picture_is():
    world = figure(KINECT20, 0, "clip")[:1]
    world[0, KINECT20.index("left_wrist"), 2] -= 0.4
    targets = make_targets(KINECT20, np.ones((1, 20), bool), fractions(world) * (640, 480), world)[0]
    left, right = (targets[KINECT20.index(f"{side}_wrist")] for side in ("left", "right"))
    assert left[0] > right[0] and left[LOCATION][0] > 0  # who faces the camera has their left on the picture's right
    assert right[LOCATION][2] == pytest.approx(-0.4, abs=0.05)


def test_3d_joints_in_millimetres_or_on_other_axes_teach_only_2d():
    body, image = posed()
    for world in (1000 * body, body @ Rotation.from_euler("x", 90, degrees=True).as_matrix()):
        targets = make_targets(PENN13, ALL, image, world)
        assert targets[..., KNOWN].all() and not targets[..., KNOWN_3D].any()


def test_the_loss_reaches_only_what_each_source_knows():
    body, image = posed()
    layout = ("left_wrist", "head", "head_top")
    in_3d = matching(PENN13, layout) @ as_fractions(make_targets(PENN13, ALL, image, body)[0], 200, 200)
    points = np.tile([[60.0, 60.0]], (1, 16, 1))
    points[0, MPII16.index("head_top")] = 500  # outside the picture
    in_2d = matching(MPII16, layout) @ as_fractions(make_targets(MPII16, points[..., 0] > 0, points, None)[0], 200, 200)
    estimate = Estimate(*(torch.zeros(2, 3, *shape, requires_grad=True) for shape in ((4, 4), (2,), (3,), ())))
    pose_loss([estimate], torch.tensor(np.stack([in_3d, in_2d]))).backward()
    maps, points, locations, in_sight = (each.grad.reshape(2, 3, -1).any(-1).int().tolist() for each in estimate)
    assert maps == points == [[1, 1, 0], [1, 0, 0]]
    assert locations == [[1, 1, 0], [0, 0, 0]]
    assert in_sight == [[1, 1, 0], [1, 0, 1]] and estimate.in_sight.grad[1, 2] > 0 > estimate.in_sight.grad[1, 0]


def test_targets_follow_the_pixels_through_both_kinds_of_crop_and_the_mirror():
    torch.manual_seed(0)
    body, image = posed()
    wrist, frame = PENN13.index("left_wrist"), np.zeros((200, 200, 3), np.uint8)
    image[0, wrist] = 120, 90
    frame[87:93, 117:123] = 255
    targets = torch.tensor(as_fractions(make_targets(PENN13, ALL, image, body)[0], 200, 200)).expand(8, -1, -1)
    squares = torch.tensor(astuple(Square(0.52, 0.47, 0.5, 0.4))).expand(8, 4)
    crops = cut(torch.tensor(frame).float().expand(8, -1, -1, -1), squares, 100)
    assert np.abs(crops[0].numpy() - Square(104, 94, 100, 0.4).cut(frame, 100)).max() < 10

    crops, targets = mirror_some(crops, to_crop(targets, squares), torch.tensor(anatomy(PENN13).mirror))
    spots = soft_argmax(crops[..., 0] / crops[..., 0].sum((1, 2), keepdim=True))
    mirrored = spots[:, 0] < 0.5
    assert 0 < mirrored.sum() < 8
    joint = torch.where(mirrored, anatomy(PENN13).mirror[wrist], wrist)
    torch.testing.assert_close(targets[range(8), joint][:, POINT], spots, atol=2e-3, rtol=0)
    leg = targets[:, PENN13.index("left_ankle")] - targets[:, PENN13.index("head")]
    assert torch.cosine_similarity(leg[:, POINT], leg[:, LOCATION][:, :2]).min() > 0.9999


def test_training_squares_are_close_wide_or_anywhere():
    targets = torch.zeros(2, 4, 7)
    targets[0, :, :3] = torch.tensor([[0.2, 0.3, 1], [0.3, 0.5, 1], [0.9, 0.9, 0], [-9, -9, 1]])
    torch.testing.assert_close(true_squares(targets), torch.tensor([[0.25, 0.4, 0.2 * ROOM, 0], [0.5, 0.5, 1, 0]]))
    many = targets[:1].expand(4000, -1, -1)
    squares = random_squares(many, torch.Generator().manual_seed(0))
    points, turned = to_crop(many, squares)[:, :2, POINT], squares[:, 3] != 0
    holds = ((points >= 0) & (points <= 1)).all((1, 2))
    assert turned.float().mean() == pytest.approx(0.6, abs=0.03) and holds[turned].float().mean() > 0.85
    assert (squares[holds, 2] > 0.5).float().mean() > 0.2  # wide
    assert (~holds & ~turned).float().mean() == pytest.approx(0.1, abs=0.02)


@pytest.mark.parametrize(("backbone", "size"), [("test_vit", 32), ("test_resnet", 32), ("inception_v4.tf_in1k", 80)])
def test_every_weight_learns_whatever_the_backbone(backbone, size):
    settings = {"deepest": 8, "stride": 8} if "inception" in backbone else {}
    net = PoseNet(PoseEstimator(backbone=backbone, size=size, width=8, blocks=3, **settings).design(PENN13))
    visual, estimates = net(torch.rand(2, size, size, 3) * 255)
    assert len(estimates) == 3 and visual.shape[-2:] == estimates[0].log_maps.shape[-2:]
    pose_loss(estimates, torch.full((2, 13, 7), 0.5)).backward()
    assert not [name for name, weight in net.named_parameters() if weight.grad is None]  # as DDP demands


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"joints": "kinect"}, "one of kinect20"),
        ({"joints": ["LWrist", "left_wrist"]}, "each once"),
        ({"size": 8}, "at least 32"),
        ({"backbone": "test_vit", "deepest": 8}, r"strides \[16\]"),
        ({"backbone": "nonesuch"}, "no backbone named"),
    ],
)
def test_bad_settings_are_refused(settings, cause):
    with pytest.raises(ActrecError, match=cause):
        PoseNet(PoseEstimator(**settings).design(PENN13))
