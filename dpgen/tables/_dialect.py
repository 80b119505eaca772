"""What a user can say about how their CSV files are written."""

from typing import ClassVar, Literal

import pydantic

from dpgen._errors import quote
from dpgen._settings import Settings


class Dialect(Settings):
    encoding: str = "utf-8"
    decimal: Literal[".", ","] | None = None

    remedy: ClassVar[str] = ", or name its encoding with --encoding, such as cp1252 or utf-16."

    @pydantic.field_validator("encoding")
    @classmethod
    def _known(cls, encoding: str) -> str:
        try:
            "text".encode(encoding)
        except LookupError:
            raise ValueError(f"unknown encoding {quote(encoding)}.") from None
        return encoding

    def decimal_in(self, comma_separated: bool) -> str | None:
        return self.decimal

    def for_release(self) -> "Dialect":
        """For synthetic rows beside real ones, which are what the flags describe."""
        return _ReleaseDialect(decimal=self.decimal)


class _ReleaseDialect(Dialect):
    remedy: ClassVar[str] = ": --encoding is for the real rows."

    def decimal_in(self, comma_separated: bool) -> str | None:
        """A release has commas and points. With another separator, the user has saved it again."""
        return None if comma_separated else self.decimal
