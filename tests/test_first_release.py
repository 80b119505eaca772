"""A program written against release 4d7ad24 keeps working."""

import inspect

import pytest

import dpgen
from dpgen.cli.main import build_parser
from dpgen.release.config import Config, load_config
from tests.support import ROOT
from tests.surface import surface

RELEASED = (ROOT / "tests/release/surface-4d7ad24.txt").read_text().splitlines()
METHODS = (
    "boosted-gan dpgan dpgan-drs pgb pgb-drs pategan mwem pmw-pub dualquery fem hdmm privbayes "
    "independent laplace"
)


def test_every_name_argument_flag_and_config_key_is_still_there():
    now = set(surface(build_parser(), {"config": Config}))
    # An argument may have gained a default, and a keyword may have gained a position.
    assert [line for line in RELEASED if not now & _widened(line, now)] == []


def _widened(line, now):
    if "(" not in line:
        return {line}
    start, _, place = line.removesuffix(")").partition(" at ")
    ends = (f" at {place})",) if place else (")",)
    starts = (f"{start}=", f"{start} at ", f"{start})")
    return {other for other in now if other.startswith(starts) and other.endswith(ends)}


def test_no_function_has_gained_a_required_argument():
    for name in set(RELEASED) & set(dpgen.__all__):
        if inspect.isfunction(function := getattr(dpgen, name)):
            for argument in inspect.signature(function).parameters.values():
                if argument.default is argument.empty and argument.kind != argument.VAR_KEYWORD:
                    start = f"{name}({argument.name}"
                    assert any(line.startswith((f"{start})", f"{start} at")) for line in RELEASED)


@pytest.mark.parametrize("method", METHODS.split())
def test_every_method_is_still_there(method):
    assert load_config({"method": method}, {}).synthesizer().fractions
