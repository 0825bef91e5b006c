"""Views: the crops and augmentations through which a role sees a world's pictures.

A view is a pure function of a picture and `VARIATE_COUNT` uniform numbers, so stored games can be replayed.

Shapes: L lanes, N pictures, M views of each, and pictures of [channels, height, width].
"""

from typing import Literal

import torch
from pydantic import Field, model_validator
from torch import Tensor

from popsim.config.settings import Settings
from popsim.errors import PopsimError
from popsim.random_streams import RandomStream

VARIATE_COUNT = 12
"""Per view: the crop's row and column, two shifts, the flip, the blur, and six for the jitter."""
FOREGROUND_THRESHOLD = 0.05  # mean absolute difference from the background, over the channels


class View(Settings):
    """What one role sees of a picture. Surveys keep the crop, and apply nothing else."""

    crop: int | None = Field(None, ge=4, le=4096)
    """The side in pixels of a random square, which replaces the picture."""
    centre: Literal["anywhere", "foreground"] = "anywhere"
    """With `foreground`, a crop is centred on a pixel that differs from the median colour, as far as the
    picture's edges allow."""
    count: int = Field(1, ge=1, le=1024)
    """For the receiver, with `game.candidates=batch`: each game is played on this many views of the
    candidates. The loss is their mean, and the first gives the answer."""
    shift: int = Field(0, ge=0, le=4096)
    """The largest translation in pixels, on each axis. The edge pixels are repeated."""
    flip: float = Field(0, ge=0, le=1)
    """The probability of mirroring left and right."""
    jitter: float = Field(0, ge=0, le=1)
    """Brightness, contrast, saturation and each colour channel are scaled by 1 ± up to this."""
    blur: float = Field(0, ge=0, le=1024)
    """The largest standard deviation of a Gaussian blur, in pixels."""

    @model_validator(mode="after")
    def _check_consistency(self) -> "View":
        if self.centre != "anywhere" and self.crop is None:
            raise ValueError("centre has an effect only with crop")
        if self.count > 1 and self.is_identity:
            raise ValueError("count has an effect only with crop, shift, flip, jitter or blur")
        return self

    @property
    def is_identity(self) -> bool:
        """Whether the role sees the world's stimuli unchanged."""
        return not (self.crop or self.shift or self.flip or self.jitter or self.blur)

    def get_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Return the shape of a view of a stimulus of `shape`."""
        return (shape[0], self.crop, self.crop) if self.crop else shape

    def apply(self, pictures: Tensor, variates: Tensor) -> Tensor:
        """Return the [L, N * M, *view shape] views of [L, N, *shape] `pictures`.

        Args:
            pictures: Values from 0 to 1. The views of one picture are adjacent in the result.
            variates: [L, N, M, `VARIATE_COUNT`] float64 numbers in [0, 1), on the same device.
        """
        views, variates = pictures.flatten(0, 1), variates.flatten(0, 1)
        if self.crop or self.shift or self.flip or variates.shape[1] > 1:
            views = self._gather_pixels(views, variates)
        variates = variates.flatten(0, 1).float()
        if self.jitter:
            views = _jitter_colours(views, 1 + self.jitter * (2 * variates[:, 6:] - 1))
        if self.blur:
            views = _blur_pictures(views, self.blur * variates[:, 5])
        return views.unflatten(0, (len(pictures), -1))

    def _gather_pixels(self, pictures: Tensor, variates: Tensor) -> Tensor:
        """Crop, shift and flip [N, *shape] `pictures` in one look-up, for [N, M, any] `variates`."""
        picture_count, channel_count, height, width = pictures.shape
        view_shape, device = self.get_shape(tuple(pictures.shape[1:]))[1:], pictures.device
        centres = _sample_foreground(pictures, variates[..., 0]) if self.centre == "foreground" else None
        coordinates = []
        for axis, (size, view_size) in enumerate(zip((height, width), view_shape, strict=True)):
            if centres is None:
                starts = (variates[..., axis] * (size - view_size + 1)).long()
            else:
                starts = (centres[axis] - view_size // 2).clamp(0, size - view_size)
            starts = starts + (variates[..., 2 + axis] * (2 * self.shift + 1)).long() - self.shift
            coordinates.append(
                (starts[..., None] + torch.arange(view_size, device=device)).clamp(0, size - 1)
            )
        rows, columns = coordinates
        columns = columns.flip(2).where(variates[..., 4:5] < self.flip, columns)
        rows = rows + height * torch.arange(picture_count, device=device)[:, None, None]
        indices = (rows * width)[..., None] + columns[:, :, None]
        pixels = pictures.movedim(1, 3).reshape(-1, channel_count).index_select(0, indices.flatten())
        return pixels.view(-1, *view_shape, channel_count).movedim(3, 1)


class Views(Settings):
    """`views`: what each role sees of a world whose stimuli are pictures."""

    sender: View = View()
    receiver: View = View()

    def get_view(self, role: str) -> View:
        """Return the view of `role`, which is "sender" or "receiver"."""
        return self.sender if role == "sender" else self.receiver

    def check(self, shape: tuple[int, ...]) -> None:
        """Raise a `PopsimError` unless both views apply to stimuli of `shape`."""
        for role, view in (("sender", self.sender), ("receiver", self.receiver)):
            if not view.is_identity and len(shape) != 3:
                raise PopsimError(
                    f"views.{role} needs pictures, and the world shows vectors of shape {list(shape)}."
                )
            for key, pixels in (("crop", view.crop), ("shift", view.shift)):
                if pixels and pixels > min(shape[1:]):
                    raise PopsimError(
                        f"views.{role}.{key} is {pixels}, and pictures have {shape[1]} × {shape[2]} pixels."
                    )

    def apply_in_training(self, role: str, pictures: Tensor, dice: RandomStream) -> Tensor:
        """Return the first view that `train_step` takes of each of [P, N, *shape] `pictures`, for `dice`."""
        if (view := self.get_view(role)).is_identity:
            return pictures
        variates = dice.uniform(get_stream_name(role), pictures.shape[1], view.count, VARIATE_COUNT)
        return view.apply(pictures, torch.tensor(variates[:, :, :1], device=pictures.device))

    def apply_in_survey(self, role: str, pictures: Tensor, seed: int, start: int = 0) -> Tensor:
        """Return the crops of [N, *shape] `pictures`, which are those of a survey from index `start` on.

        A crop depends on `seed` and the index alone, so it is the same in every survey and for every agent.
        """
        if not (view := self.get_view(role)).crop:
            return pictures
        indices = torch.arange(start, start + len(pictures)).numpy()
        variates = RandomStream(seed, 0, indices, "survey/").uniform(get_stream_name(role), 1, VARIATE_COUNT)
        crop = View(crop=view.crop, centre=view.centre)
        return crop.apply(pictures[None], torch.tensor(variates[None], device=pictures.device))[0]


def get_stream_name(role: str) -> str:
    """Return the name of the random stream of the views of `role`."""
    return f"{role} view"


def estimate_backgrounds(pictures: Tensor, step: int = 9) -> Tensor:
    """Estimate the [N, channels] background colours as the median of every `step`-th row and column."""
    samples = pictures[:, :, ::step, ::step].flatten(2)
    return samples.sort(2).values[:, :, (samples.shape[2] - 1) // 2]  # a GPU's `median` is not deterministic


def _sample_foreground(pictures: Tensor, variates: Tensor) -> tuple[Tensor, Tensor]:
    """Return the [N, M] rows and columns of uniform foreground pixels, or of any in a blank picture."""
    channels = zip(pictures.unbind(1), estimate_backgrounds(pictures).unbind(1), strict=True)
    distances = [(channel - background[:, None, None]).abs_() for channel, background in channels]
    is_foreground = sum(distances[1:], distances[0]).flatten(1) > FOREGROUND_THRESHOLD * len(distances)
    totals = is_foreground.cumsum(1)
    counts = totals[:, -1:]
    indices = torch.searchsorted(totals, (variates * counts).long(), right=True)
    indices = indices.where(counts > 0, (variates * totals.shape[1]).long())
    return indices // pictures.shape[3], indices % pictures.shape[3]


def _jitter_colours(pictures: Tensor, factors: Tensor) -> Tensor:
    """Scale brightness, contrast, saturation and up to three colour channels by [N, 6] `factors`."""
    factors = factors[..., None, None]
    pictures = pictures * factors[:, :1]
    if pictures.shape[1] == 3:
        pictures = pictures * factors[:, 3:]
    pictures = pictures.mean((1, 2, 3), True).lerp(pictures, factors[:, 1:2])
    return pictures.mean(1, True).lerp(pictures, factors[:, 2:3]).clamp(0, 1)


def _blur_pictures(pictures: Tensor, deviations: Tensor) -> Tensor:
    """Blur with Gaussians of [N] standard `deviations`, normalized over the pixels inside the picture."""

    def create_weights(size: int) -> Tensor:
        positions = torch.arange(size, device=pictures.device)
        offsets = (positions[:, None] - positions) / deviations.clamp(min=1e-3)[:, None, None, None]
        logits = -offsets.square() / 2
        return logits.masked_fill(logits < -20, -torch.inf).softmax(3)  # subnormal weights are slow

    return (create_weights(pictures.shape[2]) @ pictures @ create_weights(pictures.shape[3]).mT).clamp(0, 1)
