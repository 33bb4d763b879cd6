"""The branch of improved dense trajectories and Fisher vectors (paper B §4.4)."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, fields

import numpy as np
import torch
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from actrec.branches.base import ClosedFormBranch
from actrec.branches.trajectories.features import DenseTrajectories
from actrec.branches.trajectories.histograms import PATCH
from actrec.branches.trajectories.network import FisherSVM, FisherVector
from actrec.branches.trajectories.reservoir import sample_rows
from actrec.branches.trajectories.tracks import SIZES, STAGES, WIDTH
from actrec.errors import require_within
from actrec.layers.classifier import Classifier
from actrec.layers.matrix import FeatureMatrix
from actrec.layers.sampling import Segments
from actrec.training.dataset import Batch, DataSpec

_LEAST = {"fps": 1, "max_frames": STAGES + 1, "tracks": 1, "gaussians": 1, "c": 1e-6}
_ROUNDS = 15  # of expectation-maximisation


@dataclass(kw_only=True, eq=False)
class Trajectories(ClosedFormBranch):
    """A linear SVM on Fisher vectors of the shape, HOG, HOF and MBH of tracked points. It needs no joints.

    Args:
        side: Frames are scaled so that their longer side has this many pixels.
        scales: Points are tracked at this many sizes of the frame, √2 apart, as far as a 32-pixel patch fits.
        spacing: Pixels between the points.
        fps: Every n-th frame is read, with the n that comes nearest to this rate.
        max_frames: Of a longer clip, this many frames are read, in stretches that are spread evenly.
        tracks: A clip keeps a random sample of this many tracks, at 852 bytes each.
        gaussians: The size of each descriptor's mixture.
        samples: Tracks of the training clips that the PCA and the mixtures are fitted to.
        c: The SVM's penalty on errors.
    """

    side: int = 192
    scales: int = 2
    spacing: int = 5
    fps: float = 25.0
    max_frames: int = 48
    tracks: int = 512
    gaussians: int = 16
    samples: int = 8000
    c: float = 100.0

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, bounds in {"side": (PATCH, 1920), "scales": (1, 16), "spacing": (1, PATCH)}.items():
            require_within(name, getattr(self, name), *bounds)
        for name, least in (_LEAST | {"samples": self.gaussians}).items():
            require_within(name, getattr(self, name), least)

    def extractor(self) -> DenseTrajectories:
        return DenseTrajectories(**{each.name: getattr(self, each.name) for each in fields(DenseTrajectories)})

    def make_classifier(self, spec: DataSpec) -> Classifier:
        return Classifier(Segments(self.extractor().most_frames, pad=True), self.make_net(FisherSVM, spec))

    def calibrate(self, batches: Iterable[Batch]) -> None:
        seed = torch.initial_seed() % 2**32
        clips = (clip.reshape(-1, WIDTH) for batch in batches for clip in batch["features"].cpu().numpy())
        tracks = sample_rows((rows[rows.any(1)] for rows in clips), self.samples, seed)
        # A few tracks are repeated, as scikit-learn wants one for each axis and each Gaussian.
        tracks = np.resize(tracks, (max(len(tracks), WIDTH, self.gaussians), WIDTH))
        parts = np.split(tracks, np.cumsum(list(SIZES.values()))[:-1], 1)
        for encoder, descriptors in zip(self.net.encoders, parts, strict=True):
            assert isinstance(encoder, FisherVector)
            _fit(encoder, descriptors.astype(np.float64), seed)

    def fit_head(self, batches: Iterable[Batch]) -> None:
        vectors, targets = FeatureMatrix(), []
        for batch in batches:
            bundles, mask = self.classifier.sample(batch["features"], batch["lengths"])
            vectors.append(self.net.encode(bundles[:, 0], mask[:, 0]))
            targets.append(batch["targets"])
        self.net.svm.fit(vectors, torch.cat(targets), self.c)


def _fit(encoder: FisherVector, descriptors: np.ndarray, seed: int) -> None:
    gaussians, size = encoder.means.shape
    mixture = GaussianMixture(
        gaussians, covariance_type="diag", reg_covar=1e-3, max_iter=_ROUNDS, init_params="k-means++", random_state=seed
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning), np.errstate(invalid="ignore"):
        pca = PCA(size, svd_solver="covariance_eigh").fit(descriptors)
        axes = pca.components_ / np.sqrt(pca.explained_variance_[:, None] + 1e-5)
        mixture.fit((descriptors - pca.mean_) @ axes.T)
    fitted = {"weights": mixture.weights_, "means": mixture.means_, "variances": mixture.covariances_}
    fitted |= {"centre": pca.mean_, "axes": axes}
    encoder.load_state_dict({name: torch.from_numpy(value) for name, value in fitted.items()})
