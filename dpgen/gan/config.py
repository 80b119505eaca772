"""The GAN's section of a config. Its defaults can be read without PyTorch."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from dpgen.common.errors import quote, suggest
from dpgen.common.settings import Settings

GENERATOR_LR, DISCRIMINATOR_LR = 3e-3, 2e-2
BETAS = (0.5, 0.99)
# Decay forgets old noise, which would otherwise pile up in the weights.
DISCRIMINATOR_DECAY = 0.5

Width = Annotated[int, Field(ge=1, le=2048)]
Layers = Annotated[tuple[Width, ...], Field(max_length=8)]
Rate = Annotated[float, Field(gt=0, le=1)]
Beta = Annotated[float, Field(ge=0, lt=1)]


def _known_loss(name: str) -> str:
    from dpgen.gan.losses import LOSSES

    if name not in LOSSES:
        hint = suggest(name, LOSSES) or f" Choose one of {', '.join(LOSSES)}."
        raise ValueError(f"unknown value {quote(name)}.{hint}")
    return name


class GanConfig(Settings):
    training: Literal["dp-sgd", "pate"] = "dp-sgd"
    clipping: Literal["one-pass", "opacus"] = "one-pass"
    rejection: Literal["calibrated", "published"] = "calibrated"
    quadratic: Annotated[float, Field(ge=0, le=0.99)] | None = None  # of the stage's budget
    features: Annotated[int, Field(ge=1, le=1_000)] | None = None  # the quadratic's most
    matching_steps: Annotated[int, Field(ge=1, le=999_999)] | None = None
    conditional: bool = False
    teachers: Annotated[int, Field(ge=1, le=10_000)] | None = None
    steps: Annotated[int, Field(ge=1, le=999_999)] | None = None
    batch_size: Annotated[int, Field(ge=1, le=16_384)] | None = None
    checkpoints: Annotated[int, Field(ge=1, le=1_000)] = 25
    generator_width: Width | None = None
    discriminator_width: Width | None = None
    further_layers: Layers = ()
    latent_size: Width = 32
    loss: Annotated[str, AfterValidator(_known_loss)] = "logistic"
    clip: Annotated[float, Field(ge=1e-4, le=1e4)] = 1.0
    generator_lr: Rate | None = None
    discriminator_lr: Rate = DISCRIMINATOR_LR
    betas: tuple[Beta, Beta] = BETAS
    discriminator_decay: Annotated[float, Field(ge=0, le=1)] = DISCRIMINATOR_DECAY
    weight_limit: Annotated[float, Field(gt=0)] | None = None
