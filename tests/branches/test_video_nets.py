"""The papers' equations for the video branches, against values worked out with NumPy or by hand."""

import numpy as np
import pytest
import torch
from scipy.special import expit, softmax
from sklearn.svm import LinearSVC

from actrec.branches.appearance.network import AppearanceBlocks, JointPooling, max_plus_min
from actrec.branches.attention.module import Attention
from actrec.branches.attention.network import AttentionLSTM, GridPooling, attention_penalty
from actrec.branches.baselines.module import AverageLSTM, MaxLSTM, SoftmaxRegression
from actrec.branches.pcnn.module import PCNN
from actrec.branches.pcnn.network import PartSVM
from actrec.layers import classifier
from actrec.layers.classifier import Classifier
from actrec.layers.sampling import Segments, Windows
from actrec.layers.svm import LinearSVM
from tests.branches.building import build


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def attention_by_hand(net, cubes):
    """Equations 3 to 11 of paper A, for one clip. A cube of one slice needs no attention."""
    w = {name: value.double().numpy() for name, value in net.state_dict().items()}

    def affine(name, x):
        return w[f"{name}.weight"] @ x + w[f"{name}.bias"]

    mean = cubes.mean(1).mean(0)
    h, c = (list(np.tanh(affine(name, mean)).reshape(net.layers, -1)) for name in ("first_hidden", "first_cell"))
    logits, locations = [], []
    for cube in cubes:
        energy = affine("locate", h[-1]) if len(cube) > 1 else np.zeros(1)
        if len(cube) > 1 and net.content:
            energy = energy + cube @ affine("query", h[-1]) / np.sqrt(net.features)
        locations.append(softmax(energy))
        x = sum(weight * piece for weight, piece in zip(locations[-1], cube, strict=True))
        for k in range(net.layers):
            gates = w[f"cells.{k}.weight_ih"] @ x + w[f"cells.{k}.weight_hh"] @ h[k]
            i, f, g, o = (gates + w[f"cells.{k}.bias_ih"] + w[f"cells.{k}.bias_hh"]).reshape(4, -1)
            c[k] = expit(f) * c[k] + expit(i) * np.tanh(g)
            x = h[k] = expit(o) * np.tanh(c[k])
        logits.append(affine("head.3", np.tanh(affine("head.0", x))))
    return np.array(logits), np.array(locations)


@pytest.mark.parametrize("content", [False, True])
def test_attention_follows_its_equations(content):
    net = AttentionLSTM(classes=3, slices=4, features=5, hidden=6, layers=3, dropout=0.5, content=content).eval()
    cubes = 3 * torch.randn(1, 7, 4, 5)
    logits, attention = net.unroll(cubes)
    expected_logits, expected_attention = attention_by_hand(net, cubes[0].double().numpy())
    np.testing.assert_allclose(logits[0].detach(), expected_logits, atol=1e-5)
    np.testing.assert_allclose(attention[0].detach(), expected_attention, atol=1e-5)


def test_attention_never_falls_on_an_absent_person():
    net = AttentionLSTM(classes=3, slices=4, features=5, hidden=6, layers=1, dropout=0, content=True)
    cubes = torch.randn(1, 2, 4, 5)
    cubes[:, 1, 2:] = 0
    cubes[:, 0, :, :4] = 0  # a ReLU backbone leaves most channels at zero
    cubes[:, 0, :, 4] = 1
    assert (net.unroll(cubes)[1][0] > 0).tolist() == [[True] * 4, [True, True, False, False]]


def test_the_penalty_is_zero_only_if_each_place_is_seen_once():
    assert attention_penalty(torch.eye(3)[None]).item() == 0
    assert attention_penalty(torch.tensor([[[0.5, 0.5, 0], [1, 0, 0]]])).item() == 0.25 + 0.25 + 1


def on_cubes(kind, **settings):
    """A branch that reads a grid of 2 × 2, and not the summary that follows it."""
    branch = kind(window=2, label_smoothing=0, grid=2, cells_only=True, **settings)
    build(branch, (5, 5))
    return branch.eval()


def paper_attention():
    return on_cubes(Attention, penalty=10, hidden=6, content=False)


def test_the_attention_loss_is_equation_12():
    branch, cubes = paper_attention(), torch.randn(1, 2, 5, 5)
    logits, locations = attention_by_hand(branch.net, cubes[0, :, :4].double().numpy())
    expected = -np.log(softmax(logits, -1)[:, 1]).sum() + 10 * ((1 - locations.sum(0)) ** 2).sum()
    assert branch.loss(cubes, None, torch.eye(3)[[1]]).item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("kind", "pool"), [(AverageLSTM, np.mean), (MaxLSTM, np.max)])
def test_a_pooled_lstm_reads_the_slices_that_are_present(kind, pool):
    branch, cubes = on_cubes(kind, hidden=6), torch.randn(1, 2, 5, 5) - 1
    cubes[:, :, 3] = 0
    logits, _ = attention_by_hand(branch.net, pool(cubes[0, :, :3].double().numpy(), 1, keepdims=True))
    expected = -np.log(softmax(logits, -1)[:, 1]).sum()
    assert branch.loss(cubes, None, torch.eye(3)[[1]]).item() == pytest.approx(expected, rel=1e-5)


def test_average_pooling_is_attention_with_equal_weights():
    attention, average, cubes = paper_attention(), on_cubes(AverageLSTM, hidden=6), torch.rand(6, 2, 5, 5)
    for branch in (attention, average):
        branch.calibrate([{"features": cubes}])
    for name, value in attention.net.requires_grad_(False).named_parameters():
        value.copy_(torch.zeros_like(value) if name.startswith("locate") else average.net.get_parameter(name).detach())
    np.testing.assert_allclose(average.net.step_logits(cubes).detach(), attention.net.step_logits(cubes), atol=1e-6)


def test_maxima_are_standardised_as_maxima():
    branch, cubes = on_cubes(MaxLSTM), torch.rand(6, 2, 5, 5)
    branch.calibrate([{"features": cubes}])
    np.testing.assert_allclose(branch.net.standardise.mean, cubes[:, :, :4].amax(2).mean((0, 1)), atol=1e-6)


def test_softmax_regression_is_linear_in_the_whole_cube():
    branch, cubes = on_cubes(SoftmaxRegression).requires_grad_(False), torch.randn(1, 2, 5, 5)
    steps = cubes[0, :, :4].reshape(2, 20) @ branch.net.linear.weight.T + branch.net.linear.bias
    scores = branch.classifier(cubes, torch.tensor([2]))[0].exp()
    np.testing.assert_allclose(scores, softmax(steps.numpy(), -1).mean(0), atol=1e-6)


@pytest.mark.parametrize("values_at_a_time", [1, 100, 10**6])
def test_attention_averages_over_steps_and_windows(values_at_a_time, monkeypatch):
    monkeypatch.setattr(classifier, "_MOST_VALUES", values_at_a_time)
    branch, cubes = paper_attention(), 3 * torch.randn(2, 4, 5, 5)
    windows = [attention_by_hand(branch.net, cubes[1, start : start + 2, :4].double().numpy())[0] for start in (0, 1)]
    scores = branch.classifier(cubes, torch.tensor([4, 3]))[1].exp().detach()
    np.testing.assert_allclose(scores, softmax(np.array(windows), -1).mean((0, 1)), atol=1e-6)


def test_windows_for_single_clip_and_multi_clip_testing():
    lengths = torch.tensor([9, 2])
    assert Windows(4).pick(lengths, False)[0].tolist() == [[[2, 3, 4, 5]], [[0, 1, 1, 1]]]
    index, mask = Windows(4, stride=2).pick(lengths, False)
    assert index[0, :, 0].tolist() == [0, 2, 4]
    assert mask.any(-1).tolist() == [[True, True, True], [True, False, False]]


def test_training_takes_one_frame_from_each_segment():
    index, _ = Segments(4).pick(torch.full((200,), 12), True)
    assert [sorted(set(column.tolist())) for column in index[:, 0].T] == [[0, 1, 2], [3, 4, 5], [6, 7, 8], [9, 10, 11]]


def test_a_map_lies_round_its_peaks_and_the_features_are_summed_under_it():
    peaks = torch.tensor([[[[3.5 / 8, 1.5 / 8, 0.75], [7.5 / 8, 7.5 / 8, 0.25]], [[0, 0, 0], [0, 0, 0]]]])
    seen, unseen = JointPooling()(torch.eye(64).reshape(1, 8, 8, 64), peaks).reshape(2, 8, 8)
    assert divmod(int(seen.argmax()), 8) == (1, 3)
    assert (seen[:4].sum().item(), seen[4:].sum().item()) == pytest.approx((0.75, 0.25), abs=1e-3)
    assert not unseen.any()
    features = torch.randn(8, 8, 5)
    expected = sum(seen[y, x] * features[y, x] for y in range(8) for x in range(8))
    np.testing.assert_allclose(JointPooling()(features[None], peaks)[0, 0], expected, atol=1e-5)


def test_a_cube_is_the_grid_and_then_the_summary_and_cells_overlap_where_they_do_not_divide():
    maps = torch.arange(9.0).reshape(1, 3, 3, 1)
    assert GridPooling(2, 1)(maps, torch.tensor([[-1.0]])).flatten().tolist() == [2, 3, 5, 6, -1]


def test_max_plus_min():
    assert max_plus_min(torch.tensor([[[[1.0, -4], [2, 3]], [[5, 6], [7, 8]]]])).tolist() == [[-1, 13]]


def test_each_prediction_block_feeds_the_next():
    net = AppearanceBlocks(classes=3, joints=4, features=5, width=6, blocks=3, dropout=0)
    clip = torch.randn(2, 4, 4, 5)
    logits = net.block_logits(clip)
    assert logits.shape == (2, 3, 3)
    logits[:, -1].sum().backward()
    assert net.stack[0].read[-1].weight.grad.any()
    single = Classifier(Windows(4), net).eval()(clip, torch.tensor([4, 4]))
    torch.testing.assert_close(single, logits[:, -1].log_softmax(-1))


def test_pcnn_pools_features_and_their_differences():
    net = PartSVM(classes=2, parts=1, streams=1, features=1, gap=3)
    frames = torch.tensor([2.0, 9, 4, 7, 1]).reshape(1, 5, 1, 1, 1)
    assert net.pool(frames).flatten().tolist() == [1, 9, 1 - 9, 7 - 2]


@pytest.mark.parametrize("features", [5, 60])
def test_the_svm_agrees_with_liblinear(features):
    classes = torch.arange(30) % 3
    x = torch.randn(30, features) / features**0.5 + torch.eye(3, features)[classes]
    reference = LinearSVC(C=2, intercept_scaling=100, tol=1e-8, dual=False).fit(x, classes)
    margins = LinearSVM(features, 3).fit(x, torch.eye(3)[classes], c=2)(x)
    np.testing.assert_allclose(margins, reference.decision_function(x), atol=5e-3)


def test_pcnn_picks_the_region_that_generalises_across_groups():
    """Part 0 tells the clips of a group apart perfectly, but only part 3 carries over to other groups."""
    classes, groups = torch.arange(72) % 3, torch.arange(72) // 12
    features = torch.randn(72, 4, 5, 1, 12)
    features[:, :, 0] = 9 * torch.randn(6, 3, 1, 1, 12)[groups, classes]
    features[:, :, 3] += 4 * torch.eye(3, 12)[classes, None, None]
    branch = PCNN(frames=4, all_can_win=False)
    build(branch, features.shape[2:])
    batch = {"features": features, "lengths": torch.full((72,), 4), "targets": torch.eye(3)[classes], "groups": groups}
    branch.eval().fit_head([batch])
    assert branch.net.chosen.tolist() == [False, False, False, True, False]
    assert (branch.predict_step(batch).argmax(-1) == classes).all()
