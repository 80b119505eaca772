"""The command line's arguments. Values stay text here: the API checks them."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from dpgen._errors import suggest
from dpgen._version import VERSION

METHODS = "boosted-gan (default), dpgan, dpgan-drs, pgb, pgb-drs, independent or laplace"


class Parser(argparse.ArgumentParser):
    """Short errors, which offer the nearest flag. No abbreviations: a new flag would break them."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)

    def parse_known_args(  # type: ignore[override]
        self, args: Sequence[str], namespace: Any = None
    ) -> tuple[Any, list[str]]:
        flags = self._option_string_actions
        if self._subparsers is None:
            for flag in (word.partition("=")[0] for word in args if word.startswith("--")):
                if flag not in flags:
                    self.error(f"unknown option {flag}.{suggest(flag, flags)}")
        return super().parse_known_args(args, namespace)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}\nSee `{self.prog} --help`.\n")


def build_parser() -> Parser:
    parser = Parser(prog="dpgen", description="Differentially private synthetic tables.")
    parser.add_argument("--version", action="version", version=f"dpgen {VERSION}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(group: Any, name: str, summary: str) -> Parser:
        return group.add_parser(name, help=summary, description=summary)

    _train(command(commands, "train", "Make a private release from a table."))
    _sample(command(commands, "sample", "Draw more rows from a run, at no cost in privacy."))
    example = command(commands, "example", "Write the example table and its schema to a folder.")
    example.add_argument("--out", required=True, metavar="DIR", help="a new folder")

    evaluate = command(commands, "evaluate", "Learn from a synthetic table, or score it.")
    analyses = evaluate.add_subparsers(dest="command", required=True, metavar="ANALYSIS")
    _fit(command(analyses, "fit", "Fit a robust Bayesian logistic model."))
    _trajectory(command(analyses, "trajectory", "Find how many synthetic rows to use."))
    _score(command(analyses, "score", "Choose a predictive privately, on held-out rows."))
    _utility(command(analyses, "utility", "Compare with the real table. Not private."))
    _study(command(commands, "study", "Find what learners can expect, by repeats. Not private."))
    return parser


def _train(parser: Parser) -> None:
    add = parser.add_argument
    add("--data", metavar="CSV", help="the private table (default: the example, at epsilon 1)")
    add("--schema", metavar="YAML", help="its columns, bounds and categories, taken as public")
    add("--epsilon", metavar="E", help="the privacy budget for the whole run")
    add("--out", metavar="RUN", help="a new folder (default: runs/DATE-TIME)")
    add("--method", help=METHODS)
    add("--config", metavar="YAML", help="further options; flags override it")
    add("--delta", metavar="D", help="default: 1e-5")
    add("--rows", metavar="N", help="rows to write (default: the noisy count)")
    add("--holdout", metavar="SHARE", help="of the rows, to set aside for `evaluate score`")
    add("--seed", metavar="N", help="for weights and sampling; it never reaches the noise")
    add("--device", help="auto (default), cpu or cuda")
    add("--wandb", metavar="MODE", help="off (default), offline or online; DP values only")
    add("--insecure-noise-seed", metavar="N", help="for tests: fix the noise, and lose all privacy")
    _dialect(parser)
    _quiet(parser)


def _sample(parser: Parser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="a run folder")
    add("--rows", metavar="N", help="default: the run's noisy count")
    add("--out", required=True, metavar="CSV", help="a new file")
    add("--seed", metavar="N", help="for the same rows again")


def _fit(parser: Parser) -> None:
    _learner(parser)
    add = parser.add_argument
    add("--advice", metavar="JSON", help="follow a trajectory's advice, or the keeper's answer")
    add("--predict", metavar="CSV", help="new rows to give probabilities for")
    add("--rows", metavar="M", help="synthetic rows in each set (default: all, in one set)")
    add("--sets", metavar="B", help="random sets of --rows rows to average (default: 20)")
    add("--loss", help="for synthetic rows: beta (default), weighted, effective or naive")
    add("--weight", metavar="W", help="of that loss (default: 1.25 for beta, 0.5 for weighted)")
    _model(parser, "")
    _sampler(parser, "nuts (default), svi or hmc (default with --rows or --advice)")


def _trajectory(parser: Parser) -> None:
    _learner(parser)
    add = parser.add_argument
    add("--test", metavar="CSV", help="real rows to score on (default: cross-validate --real)")
    add("--max-rows", metavar="N", help="the most synthetic rows to try (default: 10000)")
    add("--repeats", metavar="N", help="at each point (default: 20, or 4 of cross-validation)")
    add("--real-rows", metavar="N,...", help="smaller real counts to branch from")
    add("--losses", metavar="LOSS,...", help="default: naive,weighted,effective,beta,resampled")
    add("--weight", metavar="W,...", help="of the weighted loss (default: 0.5)")
    _model(parser, ",...")
    _sampler(parser, "hmc (default), svi or nuts")


def _score(parser: Parser) -> None:
    add = parser.add_argument
    add("--run", required=True, metavar="RUN", help="a run that was trained with --holdout")
    add("--out", required=True, metavar="DIR", help="a folder for the answer")
    add("--candidates", metavar="FILE", help="a learner's (default: fit them to the release)")
    add("--holdout-file", metavar="FILE", help="the held-out rows, if moved (default: RUN.holdout)")
    add("--share", metavar="S", help="of those rows' whole budget, to spend now (default: 0.5)")
    add("--clip", metavar="C", help="the most that a row's log score counts (default: 3)")
    add("--max-rows", metavar="N", help="for fitting candidates (default: 10000)")
    add("--seed", metavar="N", help="for fitting candidates; it never reaches the noise")
    _quiet(parser)


def _utility(parser: Parser) -> None:
    add = parser.add_argument
    add("--synthetic", required=True, metavar="CSV", help="the synthetic table")
    add("--schema", required=True, metavar="YAML", help="as in its run folder")
    add("--data", required=True, metavar="CSV", help="the real training rows")
    add("--test", metavar="CSV", help="real rows that training did not see")
    _results(parser)
    _dialect(parser)


def _study(parser: Parser) -> None:
    add = parser.add_argument
    add("--config", required=True, metavar="YAML", help="the study; see configs/studies")
    add("--data", metavar="CSV", help="the real table, for a logistic study")
    add("--schema", metavar="YAML", help="its schema")
    _results(parser)
    _dialect(parser)
    _quiet(parser)


def _learner(parser: Parser) -> None:
    add = parser.add_argument
    add("--synthetic", required=True, metavar="CSV|RUN", help="a table, or a run to draw rows from")
    add("--schema", metavar="YAML", help="required with a CSV; its run folder has it")
    add("--real", metavar="CSV", help="real rows of your own, to fit")
    add("--predictors", nargs="+", metavar="COLUMN", help="default: all but the target")
    _results(parser)


def _model(parser: Parser, more: str) -> None:
    add = parser.add_argument
    add("--beta", metavar=f"B{more}", help="more is more robust (default: 0.5)")
    add("--effective-rows", metavar=f"E{more}", help="the effective loss's worth (default: 200)")
    add("--prior-sd", metavar=f"S{more}", help="of scaled coefficients (default: 2.5)")


def _sampler(parser: Parser, engines: str) -> None:
    parser.add_argument("--engine", help=engines)
    parser.add_argument("--device", help="for hmc: auto (default), cpu or cuda")
    parser.add_argument("--seed", metavar="N", help="for the same result again")
    _dialect(parser)
    _quiet(parser)


def _results(parser: Parser) -> None:
    parser.add_argument("--out", required=True, metavar="DIR", help="a folder for the results")


def _dialect(parser: Parser) -> None:
    parser.add_argument("--encoding", metavar="NAME", help="of the real rows (default: utf-8)")
    parser.add_argument("--decimal", metavar="MARK", help=". or , where a number is ambiguous")


def _quiet(parser: Parser) -> None:
    parser.add_argument("--quiet", dest="progress", action="store_false", help="no progress bar")
