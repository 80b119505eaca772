"""What a fit reads back from a trajectory's advice.json or a keeper's answer.json."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field

from dpgen.common.errors import OptionError
from dpgen.common.files import check_version, reading
from dpgen.common.settings import Settings
from dpgen.common.types import PathLike
from dpgen.inference.options import Beta, EffectiveRows, PriorSd, Weight

FORMAT_VERSION = 1


class Advice(Settings):
    target: str
    predictors: list[str]
    synthetic_rows: Annotated[int, Field(ge=0)]
    prior_sd: PriorSd | None = None
    loss: str | None = None
    beta: Beta | None = None
    weight: Weight | None = None
    effective_rows: EffectiveRows | None = None

    @classmethod
    def load(cls, source: PathLike | Mapping[str, Any]) -> Self:
        if isinstance(source, Mapping):
            origin, entries = "advice", source
        else:
            with reading(Path(source)):
                origin, entries = str(source), dict(json.loads(Path(source).read_bytes()))
        if not {"format_version", "synthetic_rows"} <= entries.keys():
            raise OptionError("advice", "should be a trajectory's advice, or the keeper's answer.")
        check_version(Path(origin), entries["format_version"], FORMAT_VERSION)
        return cls.parse({key: entries[key] for key in cls.model_fields if key in entries}, origin)

    def options(self, chosen_loss: str | None) -> dict[str, Any]:
        """The fit's options. The settings of the advised loss do not pass to another."""
        options = {"rows": self.synthetic_rows, "prior_sd": self.prior_sd}
        if self.synthetic_rows and chosen_loss in (None, self.loss):
            return options | self.model_dump(include={"loss", "beta", "weight", "effective_rows"})
        return options
