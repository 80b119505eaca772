"""Reading a formula such as `ill ~ age * sex + log(bmi)`. It is parsed, and never run as Python."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from dpgen.common.errors import OptionError, quote, suggest
from dpgen.common.types import Floats
from dpgen.tables.columns import Category, fold
from dpgen.tables.schema import Schema
from dpgen.tables.table import Table

MOST_TOKENS, MOST_DEPTH, MOST_PRODUCTS, MOST_LEVELS = 2_000, 20, 1_000, 200

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_TOKEN = re.compile(rf"""`[^`]*`|"[^"]*"|'[^']*'|{_NUMBER}(?![\w.])|[\w.]+|\*\*|[<>=!]=|\S""")
_ARITHMETIC = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}
_COMPARISONS = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}
_EQUALITIES = {"==": np.equal, "=": np.equal, "!=": np.not_equal}
_TRANSFORMS = {
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "abs": np.abs,
}
_FUNCTIONS = (*_TRANSFORMS, "I", "cut", "factor", "C", "missing")


@dataclass(frozen=True)
class Variable:
    """A column, or a function of columns. With `levels`, a value is a position among them."""

    name: str
    columns: frozenset[str]
    values: Callable[[Table], Floats] = field(compare=False, repr=False)  # NaN where missing
    levels: tuple[str, ...] = ()
    binary: bool = False  # a number that is 0 or 1


Product: TypeAlias = tuple[Variable, ...]


@dataclass(frozen=True)
class Formula:
    outcome: Variable  # for Surv(time, event), the event
    time: Variable | None
    products: tuple[Product, ...]  # main effects first; the intercept is not among them


def column_variable(name: str, schema: Schema) -> Variable:
    column = schema.columns[name]
    levels = column.values if isinstance(column, Category) else ()
    return Variable(name, frozenset([name]), lambda table: table.column(name), levels)


def parse_formula(text: str, schema: Schema) -> Formula:
    return _Parser(text, schema).formula()


class _Parser:
    """Recursive descent. Between terms + * : join them; inside a function they are arithmetic."""

    def __init__(self, text: str, schema: Schema) -> None:
        self._text, self._schema = text, schema
        self._tokens, self._at, self._depth = list(_TOKEN.finditer(text)), 0, 0
        self._term_start = 0
        self._outcomes: frozenset[str] = frozenset()
        if len(self._tokens) > MOST_TOKENS:
            raise OptionError("formula", f"has over {MOST_TOKENS:,} words and signs.")

    def formula(self) -> Formula:
        if [token[0] for token in self._tokens].count("~") != 1:
            raise OptionError("formula", f"{quote(self._text)} should read 'outcome ~ a + b'.")
        time = None
        if self._peek().casefold() == "surv" and self._peek(1) == "(":
            self._at += 2
            time = self._numeric(self._comparison())
            self._expect(",")
        outcome = self._comparison()
        if time:
            self._expect(")")
        self._expect("~")
        self._outcomes = outcome.columns | (time.columns if time else frozenset())
        products = self._terms()
        if self._peek():
            raise self._error(f"{quote(self._take())} was not expected. Join terms with +.")
        for variable in (variable for product in products for variable in product):
            if variable in (outcome, time):
                raise OptionError("formula", f"{quote(variable.name)} is on both sides of the ~.")
        return Formula(outcome, time, tuple(sorted(filter(None, products), key=len)))

    def _terms(self) -> list[Product]:
        products = self._crossed()
        while sign := self._accept("+", "-"):
            others = self._crossed()
            if sign == "+":
                products = self._distinct(products + others)
            elif () in others:
                raise self._error("the intercept cannot be left out.")
            else:
                products = [own for own in products if set(own) not in map(set, others)]
        return products

    def _crossed(self) -> list[Product]:
        if not self._depth:
            self._term_start = self._at
        products = self._interacted()
        while self._accept("*"):
            others = self._interacted()
            products = self._distinct(products + others + self._products(products, others))
        return products

    def _interacted(self) -> list[Product]:
        products = self._group()
        while self._accept(":"):
            products = self._products(products, self._group())
        return products

    def _group(self) -> list[Product]:
        if self._accept("("):
            self._descend(1)
            products = self._terms()
            self._expect(")")
            self._descend(-1)
            return products
        if self._accept("1"):
            return [()]
        if self._accept("."):
            others = [name for name in self._schema.columns if name not in self._outcomes]
            return [(column_variable(name, self._schema),) for name in others]
        if self._accept("0", "-"):
            raise self._error("the intercept cannot be left out.")
        if not (variable := self._comparison(self._power)).columns:
            raise self._error("a term needs a column. Put arithmetic inside I(), as I(age / 10).")
        return [(variable,)]

    def _products(self, left: Sequence[Product], right: Sequence[Product]) -> list[Product]:
        if len(left) * len(right) > MOST_PRODUCTS:
            raise self._error(f"it gives over {MOST_PRODUCTS:,} terms.")
        return self._distinct([tuple(dict.fromkeys(a + b)) for a in left for b in right])

    def _distinct(self, products: Sequence[Product]) -> list[Product]:
        first: dict[frozenset[Variable], Product] = {}
        for product in products:
            first.setdefault(frozenset(product), product)
        if len(first) > MOST_PRODUCTS:
            raise self._error(f"it gives over {MOST_PRODUCTS:,} terms.")
        return list(first.values())

    def _comparison(self, operand: Callable[[], Variable] | None = None) -> Variable:
        left = (operand or self._sum)()
        if not (sign := self._accept(*_COMPARISONS, *_EQUALITIES)):
            return left
        if left.levels and sign in _EQUALITIES:
            word = self._take().strip("`\"'")
            if fold(word) not in (folded := [*map(fold, left.levels)]):
                hint = suggest(word, left.levels)
                raise self._error(f"{quote(word)} is not a value of {quote(left.name)}.{hint}")
            at = left.levels.index(word) if word in left.levels else folded.index(fold(word))
            right = _constant(left.levels[at], at)
        else:
            left, right = self._numeric(left), self._numeric((operand or self._sum)())
        compare = (_COMPARISONS | _EQUALITIES)[sign]

        def holds(a: Floats, b: Floats) -> Floats:
            return np.where(np.isnan(a + b), np.nan, compare(a, b))

        name = f"{left.name}{sign.replace('==', '=')}{right.name}"
        return replace(_applied(name, holds, left, right), binary=True)

    def _sum(self) -> Variable:
        return self._chain(("+", "-"), lambda: self._chain(("*", "/"), self._power))

    def _chain(self, signs: Sequence[str], operand: Callable[[], Variable]) -> Variable:
        left, depth = operand(), self._depth
        while sign := self._accept(*signs):
            self._descend(1)
            left, right = self._numeric(left), self._numeric(operand())
            left = _applied(f"{left.name}{sign}{right.name}", _ARITHMETIC[sign], left, right)
        self._depth = depth
        return left

    def _power(self) -> Variable:
        self._descend(1)
        if self._accept("-"):
            inner = self._numeric(self._power())
            result = _applied(f"-{inner.name}", np.negative, inner)
        else:
            result = self._atom()
            if self._accept("^", "**"):
                base, power = self._numeric(result), self._numeric(self._power())
                result = _applied(f"{base.name}^{power.name}", np.power, base, power)
        self._descend(-1)
        return result

    def _atom(self) -> Variable:
        word = self._take()
        if word == "(":
            inner = self._comparison()
            self._expect(")")
            return replace(inner, name=f"({inner.name})")
        if re.fullmatch(_NUMBER, word):
            return _constant(word, float(word))
        if not re.match(r"""\w|[.`"'].""", word):
            raise self._error(f"a column should come where {quote(word)} stands.")
        if self._accept("("):
            result = self._call(word)
            self._expect(")")
            return result
        name = word[1:-1] if word[0] in "`\"'" else word
        for known in self._schema.columns:
            if fold(known) == fold(name):
                return column_variable(known, self._schema)
        hint = suggest(name, self._schema.columns)
        if any(fold(name) in re.split(r"\W", fold(known)) for known in self._schema.columns):
            hint += " Put a name with spaces or signs between `backticks`."
        raise self._error(f"{quote(name)} is not a column.{hint}")

    def _call(self, function: str) -> Variable:
        if function not in _FUNCTIONS:
            raise self._error(f"{quote(function)} is not one of {', '.join(_FUNCTIONS)}.")
        inner = self._comparison()
        name = f"{function}({inner.name})"
        if function == "I":
            return replace(inner, name=name)
        if function == "missing":
            return replace(
                _applied(name, lambda values: 1.0 * np.isnan(values), inner), binary=True
            )
        if function == "cut":
            return self._cut(self._numeric(inner))
        if function in _TRANSFORMS:
            return _applied(name, _TRANSFORMS[function], self._numeric(inner))
        return inner if inner.levels else self._factor(inner)

    def _cut(self, inner: Variable) -> Variable:
        """Each interval holds its lower end."""
        words = []
        while self._accept(","):
            words.append(self._accept("-") + self._take())
        numbers = all(re.fullmatch(f"-?{_NUMBER}", word) for word in words)
        if not (words and numbers and all(float(a) < float(b) for a, b in pairwise(words))):
            raise self._error("cut takes rising numbers, as cut(age, 40, 60).")
        points = np.array(words, dtype=float)
        levels = f"<{words[0]}", *(f"[{a},{b})" for a, b in pairwise(words)), f">={words[-1]}"

        def interval(table: Table) -> Floats:
            values = inner.values(table)
            return np.where(np.isnan(values), np.nan, points.searchsorted(values, "right"))

        return Variable(f"cut({inner.name})", inner.columns, interval, levels)

    def _factor(self, inner: Variable) -> Variable:
        column = self._schema.columns.get(inner.name)
        if not column or column.type != "integer" or column.max - column.min >= MOST_LEVELS:
            raise self._error(f"factor takes an integer column of up to {MOST_LEVELS} values.")
        first = column.first_tick
        levels = tuple(map(str, range(first, column.last_tick + 1)))
        return Variable(inner.name, inner.columns, lambda t: inner.values(t) - first, levels)

    def _numeric(self, variable: Variable) -> Variable:
        if variable.levels:
            raise self._error(f"{quote(variable.name)} is a category, and not a number.")
        return variable

    def _descend(self, levels: int) -> None:
        self._depth += levels
        if self._depth > MOST_DEPTH:
            raise self._error("it is nested too deeply.")

    def _peek(self, ahead: int = 0) -> str:
        return self._tokens[self._at + ahead][0] if self._at + ahead < len(self._tokens) else ""

    def _take(self) -> str:
        if not (word := self._peek()):
            raise self._error("it ends too soon.")
        self._at += 1
        return word

    def _accept(self, *words: str) -> str:
        return self._take() if self._peek() in words else ""

    def _expect(self, word: str) -> None:
        if not self._accept(word):
            raise self._error(f"{quote(word)} is missing.")

    def _error(self, problem: str) -> OptionError:
        read = self._tokens[min(self._term_start, self._at - 1) : self._at]
        term = self._text[read[0].start() : read[-1].end()] if read else self._text
        return OptionError("formula", f"at {quote(term)}: {problem}")


def _constant(name: str, value: float) -> Variable:
    return Variable(name, frozenset(), lambda table: np.full(len(table), float(value)))


def _applied(name: str, function: Callable[..., Floats], *inputs: Variable) -> Variable:
    """A result that is not finite, such as log(0), counts as missing."""

    def values(table: Table) -> Floats:
        with np.errstate(all="ignore"):
            result = function(*(each.values(table) for each in inputs))
        return np.where(np.isfinite(result), result, np.nan)

    return Variable(name, frozenset().union(*(each.columns for each in inputs)), values)
