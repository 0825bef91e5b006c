"""The settings that select an agent's stimulus encoder."""

from copy import deepcopy
from typing import Annotated, Literal

import torch
from pydantic import Field, NonNegativeInt, PrivateAttr, ValidationInfo, model_validator
from torch import nn

from popsim.config.components import ComponentClass, create_class_annotations
from popsim.config.options import Options, check_options
from popsim.config.settings import Settings
from popsim.data.images.stored_model import StoredModel
from popsim.models.eyes.encoders import EYES
from popsim.models.eyes.photo_eye import PhotoEye
from popsim.models.eyes.timm_eye import TimmEye
from popsim.models.sizes import Sizes
from popsim.storage.checkpoint import Arrays

DEFAULT_LEARNING_RATE_FACTOR = 0.01
EYE_KINDS = {**EYES, "photo": PhotoEye}


class EyeSettings(Settings):
    """`agents.eye`: the stimulus encoder, and how agents share it."""

    kind: Annotated[ComponentClass, *create_class_annotations(EYE_KINDS, nn.Module)] | None = None
    """linear, photo, conv, conv-invariant, compact, glimpse, paper or your own class. By default photo for
    your own pixels, compact for other pictures, else linear."""
    model: Annotated[str, Field(min_length=1)] | None = None
    """Replaces `kind`: a timm model on the hub, or a directory with its config.json and weights."""
    fine_tune: bool = True
    """Train the weights of `model`. With false, only a linear layer on its features learns."""
    learning_rate_factor: float = Field(DEFAULT_LEARNING_RATE_FACTOR, gt=0, le=1)
    """The learning rate of `model`, as a fraction of `agents.learning_rate`."""
    input_size: int | None = Field(None, ge=8, le=1024)
    """The side in pixels to which stimuli are resized for `model`. By default the size in its config."""
    options: Options = Field({})
    """Keyword arguments of the class. conv and conv-invariant take `stride` (1) and `filter_size` (5 for
    conv, else 8)."""
    sharing: Literal["own", "shared", "frozen"] = "own"
    """Each agent trains its own eye, all train one together, or all use one from an earlier run."""
    candidate_gradient: bool = True
    """A shared eye also learns from the receivers' candidates."""
    source: str | None = None
    """The run that a frozen eye comes from."""
    source_agent: NonNegativeInt | None = None
    """Whose eye to take from that run, if its agents had their own. By default agent 0's."""
    may_know_held_out: bool = False
    """Accept a frozen eye whose run had another split, so that it has seen meanings held out here."""

    _stored_model: StoredModel | None = PrivateAttr(None)

    @model_validator(mode="after")
    def _check_consistency(self) -> "EyeSettings":
        check_options("options", self.kind or ComponentClass("the default eye", EYES["linear"]), self.options)
        if (self.sharing == "frozen") != (self.source is not None):
            raise ValueError("sharing=frozen and source, the run that the eye comes from, go together")
        if (self.source_agent is not None or self.may_know_held_out) and self.source is None:
            raise ValueError("source_agent and may_know_held_out have an effect only with a source")
        if not self.candidate_gradient and self.sharing != "shared":
            raise ValueError("candidate_gradient has an effect only with sharing=shared")
        if self.model is not None and self.kind is not None:
            raise ValueError("kind and model both select the eye, so set one of them to null")
        has_factor = self.learning_rate_factor != DEFAULT_LEARNING_RATE_FACTOR
        if self.model is None and (has_factor or self.input_size or not self.fine_tune):
            raise ValueError(
                "fine_tune, learning_rate_factor and input_size have an effect only with a model"
            )
        if has_factor and not self.fine_tune:
            raise ValueError("learning_rate_factor has no effect with fine_tune=false")
        return self

    @model_validator(mode="after")
    def _attach_model(self, info: ValidationInfo) -> "EyeSettings":
        if self.model is not None and self._stored_model is None:
            self._stored_model = StoredModel.open(self.model, (info.context or {}).get("run"))
        return self

    def get_inputs(self) -> Arrays:
        """Return the copy of `model` that a run stores among its inputs, or nothing without a model."""
        return self._stored_model.get_inputs() if self._stored_model else {}

    def get_component(self, sizes: Sizes) -> ComponentClass:
        """Return the configured eye class, or the default for the shape `sizes.stimulus`."""
        if self.model is not None:
            return ComponentClass(self.model, TimmEye)
        default = sizes.default_eye or ("compact" if len(sizes.stimulus) == 3 else "linear")
        return self.kind or ComponentClass(default, EYE_KINDS[default])

    def build(self, sizes: Sizes) -> nn.Module:
        """Create an eye with new weights, except for those of a pretrained `model`."""
        if self._stored_model is None:
            return self.get_component(sizes).cls(sizes, **deepcopy(self.options))
        factor = self.learning_rate_factor if self.fine_tune else 0
        with torch.device("cpu"):  # pretrained weights cannot be loaded into a template on the meta device
            return TimmEye(sizes, self._stored_model.load(), factor, self.input_size)
