"""Branches that are built without a trainer, to check their equations."""

import torch

from actrec import DataSpec


def build(branch, shape, classes=3, layout=(), multilabel=False):
    spec = DataSpec(classes=tuple("abcdef"[:classes]), shape=tuple(shape), layout=layout, multilabel=multilabel)
    classifier = branch.make_classifier(spec)
    branch.build(spec, classifier.sampler, classifier.net)
    return branch


def accuracy(branch, batch):
    with torch.no_grad():
        return (branch(batch).argmax(1) == batch["targets"].argmax(1)).float().mean()
