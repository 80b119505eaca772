"""The GAN's section of a config. It can be read without PyTorch."""

from typing import Annotated, Literal

from pydantic import Field

from dpgen.common.settings import Settings

Width = Annotated[int, Field(ge=1, le=2048)]
Layers = Annotated[tuple[Width, ...], Field(max_length=8)]


class GanConfig(Settings):
    training: Literal["dp-sgd", "pate"] = "dp-sgd"
    clipping: Literal["one-pass", "opacus"] = "one-pass"
    conditional: bool = False
    teachers: Annotated[int, Field(ge=1, le=10_000)] | None = None
    steps: Annotated[int, Field(ge=1, le=999_999)] | None = None
    batch_size: Annotated[int, Field(ge=1, le=16_384)] = 512
    checkpoints: Annotated[int, Field(ge=1, le=1_000)] = 25
    generator_width: Width = 64
    discriminator_width: Width = 32
    further_layers: Layers = ()
