"""The settings that select the modules, losses and optimizer parameters of senders and receivers."""

from copy import deepcopy
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, SerializeAsAny, model_validator
from torch import nn

from popsim.config.components import (
    ComponentClass,
    create_class_annotations,
    create_kind_validator,
    is_built_in,
)
from popsim.config.options import Options, check_options
from popsim.config.settings import LearningRate, Scheduled, Settings
from popsim.models.eyes.encoders import IdentityEye
from popsim.models.eyes.settings import EyeSettings
from popsim.models.losses import RECEIVER_LOSSES, SENDER_LOSSES, ReceiverLoss, SenderLoss
from popsim.models.receivers import RECEIVERS
from popsim.models.senders import SENDERS, TruthfulSender
from popsim.models.sizes import Sizes

NON_RECURRENT_KINDS = {"mlp", "linear", "direct", "truthful"}
KINDS_WITHOUT_EMBEDDING = NON_RECURRENT_KINDS | {"transformer"}
ROLE_KEYS = ("hidden", "embedding", "learning_rate")
"""The keys that `sender_KEY` and `receiver_KEY` override for one role."""

Width = Annotated[int, Field(ge=1, le=16_384)]


class KLPenalty(Settings):
    """The KL divergence of a sender's symbols from those of a moving average of its own weights."""

    weight: Scheduled = 0.5
    """Of the divergence, summed over a message's steps."""
    decay: float = Field(0.99, gt=0, le=1)
    """The share of the average that remains at each update. With 1 it keeps the initial weights."""


class AgentSettings(Settings):
    """`agents`: the architecture, losses and optimizer parameters of a group of agents."""

    sender: Annotated[ComponentClass, *create_class_annotations(SENDERS, nn.Module)] = ComponentClass(
        "lstm", SENDERS["lstm"]
    )
    """lstm, lstm-orthogonal, lstm-unsaturated, gru, rnn, transformer, mlp, linear, the controls direct and
    truthful, or your own class."""
    receiver: Annotated[ComponentClass, *create_class_annotations(RECEIVERS, nn.Module)] = ComponentClass(
        "lstm", RECEIVERS["lstm"]
    )
    """lstm, lstm-orthogonal, gru, rnn, transformer, mlp, the control direct, or your own class."""
    sender_options: Options = Field({})
    """Keyword arguments of the sender's class. lstm, gru and rnn take `layers` (1) and `layer_norm` (false).
    transformer takes `layers` (1), `heads` (4) and `feedforward_ratio` (2)."""
    receiver_options: Options = Field({})
    """The same for the receiver's class."""
    sender_loss: Annotated[
        SerializeAsAny[SenderLoss] | None, create_kind_validator(SENDER_LOSSES, SenderLoss)
    ] = None
    """Added to the channel's loss: lazy, or your own class."""
    receiver_loss: Annotated[
        SerializeAsAny[ReceiverLoss] | None, create_kind_validator(RECEIVER_LOSSES, ReceiverLoss)
    ] = None
    """In place of the game's loss: impatient, or your own class."""
    sender_kl: KLPenalty | None = None
    """Added to the channel's loss: `{weight, decay}`."""
    eye: EyeSettings = EyeSettings()
    hidden: Width = 64
    """The width of an agent's state, and of its eye's vectors."""
    embedding: Width = 32
    """The width of a symbol's vector in a recurrent agent."""
    optimizer: Literal["adamw", "sgd", "rmsprop"] = "adamw"
    """With the defaults of `torch.optim` for all that has no key here."""
    learning_rate: LearningRate = 0.004
    """A number or a schedule."""
    momentum: float = Field(0, ge=0, lt=1)
    """For sgd and rmsprop."""
    clip_norm: PositiveFloat | None = None
    """The largest norm that an agent's gradient may have."""
    weight_decay: NonNegativeFloat = 0.3
    """Decoupled from the gradient, as in AdamW, with every optimizer. It keeps a pair from memorising."""
    sender_hidden: Width | None = None
    """In place of `hidden`, for senders."""
    receiver_hidden: Width | None = None
    """In place of `hidden`, for receivers."""
    sender_embedding: Width | None = None
    """In place of `embedding`, for senders."""
    receiver_embedding: Width | None = None
    """In place of `embedding`, for receivers."""
    sender_learning_rate: LearningRate | None = None
    """In place of `learning_rate`, for senders."""
    receiver_learning_rate: LearningRate | None = None
    """In place of `learning_rate`, for receivers."""

    @model_validator(mode="after")
    def _check_consistency(self) -> "AgentSettings":
        if not self.has_embedding and self.embedding != AgentSettings().embedding:
            raise ValueError("embedding has no effect when neither sender nor receiver is recurrent")
        self._check_dependent_keys()
        if self.sender.cls is TruthfulSender and self.eye.sharing != "own":
            raise ValueError("a truthful sender has no eye to share or freeze")
        if self.needs_step_states and self.receiver.name in NON_RECURRENT_KINDS:
            raise ValueError(
                f"this receiver_loss scores every step, and the {self.receiver} receiver has none"
            )
        return self

    def _check_dependent_keys(self) -> None:
        for role in ("sender", "receiver"):
            component = getattr(self, role)
            check_options(f"{role}_options", component, getattr(self, f"{role}_options"))
            if getattr(self, f"{role}_embedding") and component.name in KINDS_WITHOUT_EMBEDDING:
                raise ValueError(
                    f"{role}_embedding has no effect, since the {component} {role} is not recurrent"
                )
        for key in self.find_shadowed_keys():
            if getattr(self, key) != AgentSettings.model_fields[key].default:
                raise ValueError(
                    f"{key}={getattr(self, key)} has no effect beside sender_{key} and receiver_{key}. "
                    f"Use {key} for one of the roles"
                )
        if self.momentum and self.optimizer == "adamw":
            raise ValueError("momentum has an effect only with optimizer=sgd or rmsprop")
        if self.sender_kl and self.sender.cls is TruthfulSender:
            raise ValueError("sender_kl has no effect on a truthful sender, which has no weights")

    def find_shadowed_keys(self) -> list[str]:
        """Return those of `ROLE_KEYS` that both roles override, and that no common eye uses."""
        keys = ROLE_KEYS if self.eye.sharing == "own" else ["embedding"]
        return [key for key in keys if getattr(self, f"sender_{key}") and getattr(self, f"receiver_{key}")]

    @property
    def needs_step_states(self) -> bool:
        """Whether `receiver_loss` needs the receiver's state after each step."""
        return self.receiver_loss is not None and self.receiver_loss.needs_steps

    def get_loss(self, role: str) -> SenderLoss | ReceiverLoss | None:
        """Return the configured loss of `role`, which is "sender" or "receiver"."""
        return self.sender_loss if role == "sender" else self.receiver_loss

    @property
    def has_embedding(self) -> bool:
        """Whether the sender or the receiver may use `embedding`."""
        return not {self.sender.name, self.receiver.name} <= KINDS_WITHOUT_EMBEDDING

    def resolve_role(self, role: str) -> "AgentSettings":
        """Return a copy in which each of `ROLE_KEYS` has its value for `role`, "sender" or "receiver"."""
        return self.model_copy(
            update={key: getattr(self, f"{role}_{key}") or getattr(self, key) for key in ROLE_KEYS}
        )

    def build_module(self, role: str, sizes: Sizes) -> nn.Module:
        """Create the sender's "speaker" or the receiver's "listener", with its options."""
        return getattr(self, role).cls(sizes, **deepcopy(getattr(self, f"{role}_options")))

    def count_layers(self, role: str) -> int:
        """Return the `layers` option of a built-in module of `role`, or else 1."""
        is_known = is_built_in(getattr(self, role).cls)
        return getattr(self, f"{role}_options").get("layers", 1) if is_known else 1

    def build_sender(self, sizes: Sizes) -> nn.ModuleDict:
        """Create one sender: the module "speaker", and "eye" unless the eye is shared or frozen."""
        if self.sender.cls is TruthfulSender:
            return nn.ModuleDict({"speaker": TruthfulSender(sizes), "eye": IdentityEye()})
        return nn.ModuleDict({"speaker": self.build_module("sender", sizes), **self._build_own_eye(sizes)})

    def build_receiver(self, sizes: Sizes, head: nn.Module, has_eye: bool) -> nn.ModuleDict:
        """Create one receiver.

        Args:
            sizes: The constructor argument of its modules.
            head: The game's output module.
            has_eye: Whether the game shows stimuli to the receiver.

        Returns:
            The modules "listener" and "head", and "eye" if `has_eye` and `eye.sharing` is "own".
        """
        modules = {"listener": self.build_module("receiver", sizes), "head": head}
        return nn.ModuleDict(modules | (self._build_own_eye(sizes) if has_eye else {}))

    def _build_own_eye(self, sizes: Sizes) -> dict[str, nn.Module]:
        return {"eye": self.eye.build(sizes)} if self.eye.sharing == "own" else {}


class AgentOverrides(AgentSettings):
    """The keys of `agents` that a group sets."""

    def _check_dependent_keys(self) -> None:
        """The keys that they depend on may be inherited, so the resolved settings are checked instead."""
