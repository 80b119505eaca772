"""The public surface of the dpgen that is imported, as lines of text.

tests/release/surface-4d7ad24.txt holds those of the first release. Never regenerate it.
"""

import argparse
import dataclasses
import inspect
import typing

import pydantic

import dpgen


def surface(parser, configs):
    lines = []
    for name in dpgen.__all__:
        lines += _of_object(name, getattr(dpgen, name))
    lines += _of_parser("dpgen", parser)
    for name, config in configs.items():
        lines += _of_config(name, config)
    return lines


def _of_object(name, value):
    yield name
    if inspect.isfunction(value):
        for at, argument in enumerate(inspect.signature(value).parameters.values()):
            place = "" if argument.kind == argument.KEYWORD_ONLY else f" at {at}"
            default = "" if argument.default is argument.empty else f"={argument.default!r}"
            yield f"{name}({argument.name}{default}{place})"
    elif inspect.isclass(value) and not issubclass(value, Exception):
        fields = (
            [f.name for f in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
        )
        for member in sorted({*dir(value), *fields}):
            if not member.startswith("_"):
                yield from _of_object(f"{name}.{member}", getattr(value, member, None))


def _of_parser(command, parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, inner in action.choices.items():
                yield from _of_parser(f"{command} {name}", inner)
        else:
            for flag in action.option_strings or [action.dest.upper()]:
                yield f"{command} {flag}"


def _of_config(name, kind):
    if inspect.isclass(kind) and not typing.get_args(kind) and issubclass(kind, pydantic.BaseModel):
        for key, field in kind.model_fields.items():
            yield f"{name}.{key}"
            yield from _of_config(f"{name}.{key}", field.annotation)
    for inner in typing.get_args(kind):
        yield from _of_config(name, inner)
