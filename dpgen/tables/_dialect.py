"""What a user can say about how their CSV files are written."""

from typing import Literal

import pydantic

from dpgen._errors import quote
from dpgen._settings import Settings


class Dialect(Settings):
    encoding: str = "utf-8"
    decimal: Literal[".", ","] | None = None

    @pydantic.field_validator("encoding")
    @classmethod
    def _known(cls, encoding: str) -> str:
        try:
            "text".encode(encoding)
        except LookupError:
            raise ValueError(f"unknown encoding {quote(encoding)}.") from None
        return encoding
