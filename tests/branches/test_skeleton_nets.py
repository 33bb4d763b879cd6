"""The pose, deep-temporal, graph and ridge branches."""

import json

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from scipy.special import expit, log_softmax
from sklearn.linear_model import Ridge as ReferenceRidge

from actrec import SkeletonRidge
from actrec.branches.deep_temporal.module import DeepTemporal
from actrec.branches.graph.convolution import invariant_features
from actrec.branches.graph.module import Graph
from actrec.branches.graph.network import Block
from actrec.branches.pose.module import Pose
from actrec.errors import ActrecError
from actrec.features.joints import Joints
from actrec.layers.ridge import Ridge
from actrec.layers.skeleton.augment import shift_levels
from actrec.layers.skeleton.body import Body, Poses
from actrec.layers.skeleton.statistics import summarise
from actrec.layouts import KINECT20, PENN13
from actrec.pose.anatomy import anatomy
from actrec.records import Skeleton
from actrec.storage.specs import from_spec, to_spec
from tests.branches.building import accuracy, build
from tests.pose.test_geometry import STANDING

BRANCHES = [Pose, DeepTemporal, Graph]
SMALL = {
    Pose: {"hidden": 16, "expansion": 16},
    DeepTemporal: {"hidden": 16},
    Graph: {"widths": (8, 16)},
    SkeletonRidge: {},
}
PLAIN = {"cues": False, "mirror": False, "augment": None, "dropout": 0, "label_smoothing": 0}
MOVES = ("left_wrist", "left_ankle", "head")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def clips(moves=MOVES, each=6, seed=0, change=lambda world: world, layout=PENN13):
    """In each class, one joint rises."""
    rng = np.random.default_rng(seed)
    features = []
    for move in np.repeat(moves, each):
        world = STANDING + rng.normal(0, 0.02, (1, 10, 13, 3))
        world[0, :, PENN13.index(move), 1] += np.linspace(0, rng.uniform(1, 1.5), 10)
        world = change(world)
        kind = "world" if world.shape[-1] == 3 else "image"
        features.append(Joints().describe(Skeleton(layout, np.ones(world.shape[:-1]), **{kind: world})))
    return {
        "features": torch.tensor(np.stack(features)),
        "lengths": torch.full((len(features),), 10),
        "targets": torch.eye(len(moves)).repeat_interleave(each, 0),
        "groups": torch.arange(len(features)),
    }


def built(kind, shape, classes=3, layout=PENN13, multilabel=False, **settings):
    return build(kind(**{"steps": 8} | SMALL[kind] | settings), shape, classes, layout, multilabel)


def loss(branch, batch):
    inputs, mask = branch.classifier.sample(batch["features"], batch["lengths"])
    return branch.loss(inputs[:, 0], mask[:, 0], batch["targets"])


def fitted(kind, batch, updates=0, **settings):
    branch = built(kind, batch["features"].shape[2:], batch["targets"].shape[1], **settings)
    with torch.no_grad():
        branch.eval().calibrate([batch])
    optimizer = None if kind.closed_form else torch.optim.Adam(branch.train().parameters(), 0.02)
    for _ in range(updates if optimizer else 0):
        optimizer.zero_grad()
        loss(branch, batch).backward()
        optimizer.step()
    with torch.no_grad():
        branch.eval().fit_head([batch])
    return branch.requires_grad_(False)


def arrays(module):
    return {name: value.numpy() for name, value in module.state_dict().items()}


def lstm_by_hand(module, steps):
    weights = arrays(module)
    for layer in range(module.num_layers):
        w, u, b, d = (weights[f"{name}_l{layer}"] for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh"))
        h = c = np.zeros(module.hidden_size)
        states = []
        for x in steps:
            i, f, g, o = np.split(w @ x + u @ h + b + d, 4)
            c = expit(f) * c + expit(i) * np.tanh(g)
            h = expit(o) * np.tanh(c)
            states.append(h)
        steps = states
    return np.array(steps)


def test_pose_follows_equations_13_to_17():
    net = built(Pose, (1, 13, 5), tanh_logits=True, **PLAIN).net.eval().requires_grad_(False)
    inputs = torch.rand(1, 8, 1, 13, 5)
    poses = inputs[0, :, 0, :, :3].numpy()
    poses = poses - poses.mean(1, keepdims=True)
    x1, x2 = (STANDING - STANDING.mean(0))[list(anatomy(PENN13).main)], poses[0, list(anatomy(PENN13).main)]
    net.reference.copy_(torch.tensor(x1))
    aligned = poses @ Rotation.align_vectors(x1, x2)[0].as_matrix().T
    expand, head = arrays(net.expand[0]), arrays(net.head)
    expanded = np.tanh(aligned.reshape(8, -1) @ expand["weight"].T + expand["bias"])
    expected = np.tanh(head["weight"] @ lstm_by_hand(net.lstm, expanded)[-1] + head["bias"])
    np.testing.assert_allclose(net(inputs, torch.ones(1, 8, dtype=bool))[0], expected, atol=1e-4)


def test_pose_keeps_its_reference_and_so_ignores_the_viewpoint():
    branch = fitted(Pose, clips(), expansion=0, **PLAIN)
    standing = torch.tensor(STANDING[list(anatomy(PENN13).main)]).float()
    np.testing.assert_allclose(torch.pdist(branch.net.reference), torch.pdist(standing), atol=0.1)
    turned = clips(change=lambda world: world @ Rotation.from_rotvec([1, 2, 0.5]).as_matrix())
    np.testing.assert_allclose(branch.predict_step(turned), branch.predict_step(clips()), atol=2e-3)


def test_deep_temporal_puts_the_skeleton_in_its_own_axes():
    own = np.random.default_rng(0).normal(size=(20, 3))
    for name, place in {"pelvis": 0, "spine": (0, 1, 0), "left_hip": (1, -1, 0), "right_hip": (-1, -1, 0)}.items():
        own[KINECT20.index(name)] = place
    camera = 3 * own @ Rotation.random(8, random_state=0).as_matrix() + [4, 5, 6]
    net = built(DeepTemporal, (1, 20, 5), layout=KINECT20).net
    found = net.coordinates(torch.tensor(camera).float()[None, :, None])
    np.testing.assert_allclose(found[0, :, 0], np.broadcast_to(own, camera.shape), atol=1e-4)


@pytest.mark.parametrize("every_step", [True, False])
def test_deep_temporal_loss_is_equation_2_without_the_padding(every_step):
    branch = built(DeepTemporal, (1, 13, 5), every_step=every_step, **PLAIN).requires_grad_(False)
    inputs, lengths, labels = torch.randn(2, 8, 1, 13, 5), [8, 3], [2, 0]
    head, total = arrays(branch.net.head), 0
    for steps, length, label in zip(branch.net.features(Poses.of(inputs)).numpy(), lengths, labels, strict=True):
        logits = lstm_by_hand(branch.net.lstm, steps[:length]) @ head["weight"].T + head["bias"]
        losses = -log_softmax(logits, 1)[:, label]
        total += losses.sum() / 8 if every_step else losses[-1]
    mask = torch.arange(8) < torch.tensor(lengths)[:, None]
    assert branch.loss(inputs, mask, torch.eye(3)[labels]) == pytest.approx(total / 2, abs=1e-5)


def test_the_svm_classifies_from_the_states_of_an_untrained_lstm():
    settings = PLAIN | {"layers": 1, "steps": 12, "pad": True}
    assert accuracy(fitted(DeepTemporal, clips(), svm_c=1000, **settings), clips(seed=1)) == 1
    assert accuracy(fitted(DeepTemporal, clips(), svm_c=None, **settings), clips(seed=1)) < 0.7


def test_a_graph_block_is_a_graph_product_and_a_convolution_for_each_channel():
    block = Block(2, 3, torch.rand(4, 4), steps=7, stride=2).eval().requires_grad_(False)
    values = torch.randn(2, 4, 5, 7)
    hidden = torch.einsum("ckj,ci,ijnt->cknt", block.graphs, block.enter.weight, values).relu()
    padded = torch.nn.functional.pad(hidden.flatten(1, 2).transpose(0, 1), (2, 2), mode="replicate")
    hidden = torch.nn.functional.conv1d(padded, block.filters[:, None], stride=2, groups=3)
    expected = 0.5 * torch.einsum("dc,jnct->djnt", block.leave.weight, hidden.unflatten(0, (4, 5)))
    expected += torch.einsum("di,ijnt->djnt", block.skip.weight, values[..., ::2])
    np.testing.assert_allclose(block(values), expected.relu(), atol=1e-4)


def kinematics_of(world):
    """Of one person's (steps, joints, coordinates)."""
    inputs = torch.nn.functional.pad(torch.tensor(world).float(), (0, 2), value=1)[None, :, None]
    body = Body(PENN13, inputs.shape[2:])
    return body, body.kinematics(Poses.of(inputs))


def main_joint(name):
    return anatomy(PENN13).main.index(PENN13.index(name))


@pytest.mark.parametrize(("speed", "share"), [(0, 0), (0.45, 0.9), (-0.45, -0.9)])
def test_posture_measures_along_the_way_and_the_trunk_and_from_the_floor(speed, share):
    hips = STANDING[[PENN13.index("left_hip"), PENN13.index("right_hip")]].mean(0)
    chest = STANDING[[PENN13.index("left_shoulder"), PENN13.index("right_shoulder")]].mean(0)
    _, cues = kinematics_of(STANDING + np.arange(3)[:, None, None] * [speed, 0, 0])
    places = (STANDING - hips)[list(anatomy(PENN13).main)]
    expected = share * places[:, 0], places @ (chest - hips) / np.linalg.norm(chest - hips), places[:, 1]
    floor = np.array([0, 0, places[:, 1].min()])[:, None]
    np.testing.assert_allclose(cues.posture()[:, :, 0, 1], np.stack(expected) - floor, atol=1e-4)


@pytest.mark.parametrize(("other", "together"), [(0.9, 0.81), (0, 0), (-0.9, -0.81)])
def test_the_relations_of_two_wrists(other, together):
    left, right = PENN13.index("left_wrist"), PENN13.index("right_wrist")
    world = np.stack([STANDING, STANDING])
    world[1, [left, right]] = [3, 4, 0], [0, 0, 0]
    world[0, [left, right]] = world[1, [left, right]] - [[0, 0, 0.9], [0, 0, other]]
    body, cues = kinematics_of(world)
    pair = body.pair_ends.T.tolist().index([main_joint("left_wrist"), main_joint("right_wrist")])
    assert [kind[0, pair, 0, 1].item() for kind in body.relations(cues)] == pytest.approx(
        [5, 3, 0.8, together], abs=1e-4
    )


def test_invariant_features_are_the_same_from_any_side_and_with_the_sides_confused():
    world = STANDING + np.random.default_rng(0).normal(0, 0.3, (6, 13, 3))
    turned = world[:, list(anatomy(PENN13).mirror)] @ Rotation.from_rotvec([0, 2, 0]).as_matrix()
    (body, plain), (_, other) = kinematics_of(world), kinematics_of(turned)
    assert not torch.allclose(invariant_features(body, plain), invariant_features(body, other), atol=0.1)
    body.symmetric.fill_(True)
    np.testing.assert_allclose(invariant_features(body, plain), invariant_features(body, other), atol=1e-4)


def test_levels_shift_as_they_differ_within_a_class():
    targets = torch.tensor([[1.0, 0], [1, 1], [0, 0]]).repeat(400, 1)
    habit = torch.randn(1200)
    levels = torch.stack([targets @ torch.tensor([5.0, 9]), habit, -3 * habit])
    cues = levels[..., None] + torch.linspace(-1, 1, 4)
    offsets = shift_levels(cues, targets, 2) - cues
    np.testing.assert_allclose(offsets.std(-1), 0, atol=1e-4)
    by_class, first, second = offsets[..., 0]
    np.testing.assert_allclose(by_class, 0, atol=1e-3)
    assert first.std() == pytest.approx(2, rel=0.1)
    np.testing.assert_allclose(second, -3 * first, atol=1e-3)


def test_the_statistics_of_a_ramp():
    found = summarise([torch.arange(30.0)[None, None, None]])[0]
    logs = np.log([np.arange(30).std() + 0.01, 1.002, 3.002])
    np.testing.assert_allclose(found, [4.5, 14.5, 24.5, 1, 28, 3, 3, *logs], atol=1e-4)


@pytest.mark.parametrize("count", [5, 40])
def test_ridge_is_penalised_least_squares_with_few_clips_or_many(count):
    features, targets = torch.rand(count, 9), torch.rand(count, 2).round()
    standard = ((features - features.mean(0)) / (features.std(0, correction=0) + 1e-3)).numpy()
    expected = ReferenceRidge(0.2 * np.square(standard).sum(1).mean()).fit(standard, targets).predict(standard)
    np.testing.assert_allclose(Ridge(torch.ones(9), 2).fit(features, targets)(features), expected, atol=1e-4)


@pytest.mark.parametrize("kind", BRANCHES)
def test_the_network_learns_by_itself(kind):
    assert accuracy(fitted(kind, clips(), updates=40), clips(seed=1)) == 1


@pytest.mark.parametrize("kind", [*BRANCHES, SkeletonRidge])
def test_the_other_hand_gives_the_same_scores(kind):
    branch = fitted(kind, clips(), updates=40)
    batch, body = clips(seed=1), branch.net.body
    points, *others = body.mirror(body(batch["features"].float()), torch.tensor(True))
    mirrored = torch.cat([points @ body.upright, *others], -1)
    np.testing.assert_allclose(
        branch.predict_step(batch | {"features": mirrored}), branch.predict_step(batch), atol=1e-3
    )
    assert accuracy(branch, clips(("right_wrist", "right_ankle", "head"))) == 1


@pytest.mark.parametrize("kind", [Graph, SkeletonRidge])
def test_classes_that_are_mirror_images_stay_apart(kind):
    moves = ("left_wrist", "right_wrist", "head")
    branch = fitted(kind, clips(moves), updates=40, augment=None) if kind is Graph else fitted(kind, clips(moves))
    assert branch.net.sided.tolist() == [True, True, False]
    assert accuracy(branch, clips(moves, seed=1)) == 1


@pytest.mark.parametrize("order", [[0, 2, 1], [1, 0, 2], [2, 0, 1]])
def test_up_is_found_whatever_the_axes(order):
    batch = clips(change=lambda world: -world[..., order])
    upright = fitted(Graph, batch).net.body(batch["features"].float())
    np.testing.assert_allclose(upright.points[:, 0, 0, :, 1].mean(0), STANDING[:, 1], atol=0.05)


def with_partner(distance):
    return lambda world: np.concatenate([world, world + np.array([distance, 0, 0])])


@pytest.mark.parametrize("kind", BRANCHES)
def test_a_second_person_counts_only_if_training_saw_one(kind):
    alone = fitted(kind, clips())
    assert torch.equal(alone.predict_step(clips(change=with_partner(2))), alone.predict_step(clips()))
    near, far = (clips(("head",), change=with_partner(distance)) for distance in (1, 4))
    both = {key: torch.cat([near[key], far[key]]) for key in near}
    both["targets"] = torch.eye(2).repeat_interleave(6, 0)
    assert accuracy(fitted(kind, both, updates=20), both) == 1


@pytest.mark.parametrize("kind", [*BRANCHES, SkeletonRidge])
@pytest.mark.parametrize("size", [2, 3])
def test_unknown_names_and_several_labels(kind, size):
    layout = tuple(f"point{index}" for index in range(13))
    train, test = (clips(seed=seed, change=lambda world: world[..., :size], layout=layout) for seed in (0, 1))
    for batch in (train, test):
        batch["targets"] = batch["targets"] @ torch.tensor([[1.0, 1, 0], [0, 1, 0], [0, 0, 0]])
    branch = fitted(kind, train, updates=60, layout=layout, multilabel=True)
    assert torch.equal(branch.predict_step(test) > 0, test["targets"] > 0)


@pytest.mark.parametrize("kind", BRANCHES)
@pytest.mark.parametrize("joints", [13, 1])
def test_one_frame_in_mixed_precision_reaches_every_parameter(kind, joints):
    batch = {key: value[:1] for key, value in clips().items()}
    batch |= {"features": batch["features"][:, :1, :, :joints], "lengths": torch.tensor([1])}
    branch = fitted(kind, batch, layout=PENN13[:joints]).requires_grad_()
    with torch.autocast("cpu", torch.bfloat16), torch.backends.mkldnn.flags(enabled=False):
        loss(branch.train(), batch).backward()
        assert branch.eval().predict_step(batch).isfinite().all()
    assert all(parameter.grad.isfinite().all() for parameter in branch.parameters())


@pytest.mark.parametrize("kind", BRANCHES)
def test_fields_and_state_rebuild_the_network(kind):
    net = fitted(kind, clips(change=lambda world: world[..., ::-1]), updates=2).net
    rebuilt = from_spec(json.loads(json.dumps(to_spec(net))))
    rebuilt.load_state_dict(net.state_dict())
    inputs, mask = clips()["features"][:, :8].float(), torch.ones(18, 8, dtype=bool)
    assert torch.equal(rebuilt.eval()(inputs, mask), net(inputs, mask))


@pytest.mark.parametrize("setting", [{"steps": 1}, {"views": 0}, {"crop": 0}, {"dropout": 1}])
def test_settings_out_of_range_are_refused(setting):
    with pytest.raises(ActrecError, match=f"{next(iter(setting))} is"):
        Graph(**setting)
