"""The built-in eyes: modules that encode [B, *stimulus] stimuli as [B, hidden] vectors.

`forward_stacked` computes the same for many agents, with the lanes as a first axis.
"""

import math
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from popsim.data.images.views import estimate_backgrounds
from popsim.errors import PopsimError
from popsim.models.eyes.image_segmentation import WINDOW_SIZE, find_connected_components
from popsim.models.kernels.filter_maxima import find_filter_maxima
from popsim.models.kernels.functions import StackedWeights, apply_linear
from popsim.models.kernels.launch import forbid_replay
from popsim.models.sizes import Sizes

Side = Annotated[int, Field(ge=1, le=32)]


class LinearEye(nn.Module):
    """One linear layer on the flattened stimulus."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.layer = nn.Linear(math.prod(sizes.stimulus), sizes.hidden)
        # With torch's initialization, one-hot inputs give features so small that senders ignore them.
        nn.init.normal_(self.layer.weight, std=2 / sizes.stimulus_norm)

    def forward(self, stimuli: Tensor) -> Tensor:
        return self.layer(stimuli.flatten(1))

    def forward_stacked(self, weights: StackedWeights, stimuli: Tensor) -> Tensor:
        return apply_linear(weights, "layer", stimuli.flatten(2))


class IdentityEye(nn.Module):
    """Flattens the stimulus, for a `TruthfulSender`."""

    def forward(self, stimuli: Tensor) -> Tensor:
        return stimuli.flatten(1)

    def forward_stacked(self, weights: StackedWeights, stimuli: Tensor) -> Tensor:
        return stimuli.flatten(2)


class InvariantConvEye(nn.Module):
    """A plain convolutional encoder of what a picture of any size contains. It is fast on a CPU.

    A convolution mixes the channels into one plane, and a second one correlates that with learned filters.
    A linear layer gets each filter's maximum, and the picture's median colour, which is subtracted first.

    Args:
        stride: The side of the square of pixels that becomes one pixel of the plane. Above 1 it is faster,
            but a shift by one pixel can change the features.
        filter_size: The side of a filter, in pixels of the plane.
    """

    FILTER_COUNT, MIN_PADDING, SAMPLES_PER_SIDE = 64, 2, 5
    FEATURES_PER_FILTER = 1

    def __init__(self, sizes: Sizes, stride: Side = 1, filter_size: Side = 8) -> None:
        super().__init__()
        channel_count, *sides = _get_image_shape(sizes)
        if stride > min(sides):
            raise PopsimError(f"agents.eye.options.stride is {stride}, and pictures have the sides {sides}.")
        feature_count = self.FILTER_COUNT * self.FEATURES_PER_FILTER + channel_count
        self.mixing = nn.Conv2d(channel_count, 1, stride, stride, bias=False)
        self.filters = nn.Conv2d(1, self.FILTER_COUNT, filter_size, bias=False)
        self.head = nn.Sequential(
            nn.BatchNorm1d(feature_count, affine=False),
            nn.Linear(feature_count, sizes.hidden, bias=False),
            nn.BatchNorm1d(sizes.hidden, affine=False),
        )
        # Equal weights on a square's pixels, or some seeds start with an aliased picture.
        self.mixing.weight.data[:] = torch.randn(channel_count, 1, 1) / stride
        nn.init.normal_(self.filters.weight, std=1 / filter_size)

    def forward(self, stimuli: Tensor) -> Tensor:
        stride, filter_size, side = self.mixing.stride[0], self.filters.kernel_size[0], min(stimuli.shape[2:])
        colours = estimate_backgrounds(stimuli, max(1, side // self.SAMPLES_PER_SIDE))
        padding = max(self.MIN_PADDING, (filter_size + 3 - side // stride) // 2)
        weights = self.mixing.weight, self.filters.weight
        maxima, positions = find_filter_maxima(stimuli, colours, *weights, padding)
        width = stimuli.shape[3] // stride + 2 * padding - filter_size + 1
        return self.head(torch.cat([self._compute_features(maxima, positions, width), colours], 1))

    def _compute_features(self, maxima: Tensor, positions: Tensor, width: int) -> Tensor:
        """Return [B, any] features of the [B, filters] `maxima`, at flat `positions` in rows of `width`."""
        return maxima


class ConvEye(InvariantConvEye):
    """The same layers, for games about arrangement: the features are the coordinates of the maxima.

    They are standardized over a picture's filters, and weighted by a softplus of the normalized maxima.
    """

    FEATURES_PER_FILTER = 2

    def __init__(self, sizes: Sizes, stride: Side = 1, filter_size: Side = 5) -> None:
        super().__init__(sizes, stride, filter_size)
        self.gate = nn.Sequential(nn.BatchNorm1d(self.FILTER_COUNT), nn.Softplus(2))

    def _compute_features(self, maxima: Tensor, positions: Tensor, width: int) -> Tensor:
        coordinates = torch.stack([positions // width, positions % width], 1).to(maxima.dtype)
        coordinates = nn.functional.layer_norm(coordinates, [self.FILTER_COUNT])
        return (self.gate(maxima)[:, None] * coordinates).flatten(1)


class CompactEye(nn.Module):
    """A small convolutional encoder that pools its features by horizontal and vertical rank.

    A position is weighted by its rank in the image's total activation, and not by its coordinate. The output
    therefore depends on the order of objects, and not on their absolute positions.
    """

    PATCH_SIZE, PATCH_FEATURES, FEATURES = 4, 24, 64

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        channel_count = _get_image_shape(sizes)[0]
        self.patches = nn.Conv2d(
            channel_count, self.PATCH_FEATURES, self.PATCH_SIZE, self.PATCH_SIZE, bias=False
        )
        self.shapes = nn.Conv2d(self.PATCH_FEATURES, self.FEATURES, 3, padding=1, bias=False)
        self.centring = nn.BatchNorm1d(2 * self.FEATURES, affine=False)
        self.layer = nn.Linear(2 * self.FEATURES, sizes.hidden)
        for convolution in (self.patches, self.shapes):
            nn.init.kaiming_normal_(convolution.weight)

    def forward(self, stimuli: Tensor) -> Tensor:
        # With the background subtracted and no biases, empty regions have activations of exactly 0.
        background = estimate_backgrounds(stimuli)
        patches = self.patches(stimuli).sub_(
            self.patches(background[:, :, None, None].expand(-1, -1, *self.patches.kernel_size))
        )
        feature_maps = self.shapes(patches.relu_()).relu_().permute(0, 2, 3, 1)  # [B, y, x, features]
        pooled = torch.cat([_pool_by_rank(feature_maps.sum(1)), _pool_by_rank(feature_maps.sum(2))], 1)
        vectors = self.layer(self.centring(pooled))
        return nn.functional.layer_norm(vectors, vectors.shape[1:])


def _pool_by_rank(profile: Tensor) -> Tensor:
    """Sum [B, positions, features] over positions, weighted by the cumulative activation share minus 0.5."""
    shares = profile.sum(2, keepdim=True)
    shares = shares / (shares.sum(1, keepdim=True) + 1e-6)
    return (profile * (shares.cumsum(1) - shares / 2 - 0.5)).sum(1)


class GlimpseEye(nn.Module):
    """Encodes each connected component of an image with a uniform background, and pools three sums.

    The sums are weighted by the component's rank from the left, by its rank from the top, and by a constant.
    Segmentation and ranking are fixed, and run on the CPU. The components' features are learned.
    """

    TEMPLATES, FEATURES = 256, 64
    CONSTANT_WEIGHT = 0.5

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        _get_image_shape(sizes)
        templates, matches = (
            nn.Linear(WINDOW_SIZE**2, self.TEMPLATES, bias=False),
            nn.BatchNorm1d(self.TEMPLATES),
        )
        features = nn.Linear(self.TEMPLATES, self.FEATURES, bias=False)
        self.shapes = nn.Sequential(
            templates, matches, nn.ReLU(), features, nn.BatchNorm1d(self.FEATURES, affine=False)
        )
        self.layer = nn.Linear(3 * self.FEATURES, sizes.hidden)
        # Sparse initial activations give similar components dissimilar features.
        nn.init.normal_(templates.weight, std=0.3)
        nn.init.constant_(matches.bias, -1)
        for layer in (features, self.layer):
            nn.init.orthogonal_(layer.weight)

    def forward(self, stimuli: Tensor) -> Tensor:
        forbid_replay("the glimpse eye finds a variable number of connected components on the CPU")
        components = find_connected_components(
            stimuli.movedim(1, -1).numpy(force=True), estimate_backgrounds(stimuli).numpy(force=True)
        )
        windows = torch.from_numpy(components.windows.reshape(-1, WINDOW_SIZE**2)).to(stimuli)
        weights = nn.functional.pad(
            torch.from_numpy(components.ranks).to(stimuli), (0, 1), value=self.CONSTANT_WEIGHT
        )
        weighted_features = (weights[:, :, None] * self.shapes(windows)[:, None]).flatten(1)
        sums = weighted_features.new_zeros(len(stimuli), weighted_features.shape[1])
        image_indices = torch.from_numpy(components.image_indices).to(sums.device)
        vectors = self.layer(sums.index_add_(0, image_indices, weighted_features))
        return nn.functional.layer_norm(vectors, vectors.shape[1:])


class PaperEye(nn.Sequential):
    """The eye of Keresztury and Bruni (2020). It needs a GPU."""

    BLOCK_COUNT, CHANNELS = 4, 128

    def __init__(self, sizes: Sizes) -> None:
        channel_count, height, width = _get_image_shape(sizes)
        layers: list[nn.Module] = []
        for block in range(self.BLOCK_COUNT):
            convolution = nn.Conv2d(self.CHANNELS if block else channel_count, self.CHANNELS, 3, padding=1)
            layers += [convolution, nn.BatchNorm2d(self.CHANNELS), nn.ReLU(), nn.MaxPool2d(2)]
        features = self.CHANNELS * (height >> self.BLOCK_COUNT) * (width >> self.BLOCK_COUNT)
        super().__init__(*layers, nn.Flatten(), nn.Linear(features, sizes.hidden))


def _get_image_shape(sizes: Sizes) -> tuple[int, ...]:
    if len(sizes.stimulus) != 3:
        raise PopsimError(
            "agents.eye.kind: this eye needs images, and the world shows vectors "
            f"of shape {list(sizes.stimulus)}."
        )
    return sizes.stimulus


EYES = {
    "linear": LinearEye,
    "conv": ConvEye,
    "conv-invariant": InvariantConvEye,
    "compact": CompactEye,
    "glimpse": GlimpseEye,
    "paper": PaperEye,
}
