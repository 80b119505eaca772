"""`dpgen train`."""

from argparse import ArgumentParser
from typing import Any

import dpgen
from dpgen._errors import OptionError
from dpgen.cli import _flags

SUMMARY = "Make a private release from a table."
METHODS = (
    "boosted-gan (default), dpgan, dpgan-drs, pgb, pgb-drs, pategan, mwem, pmw-pub, dualquery, "
    "fem, hdmm, privbayes, independent or laplace"
)


def declare(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", metavar="TABLE", help="the private table (default: the example, at epsilon 1)")
    add("--schema", metavar="YAML", help="its columns, bounds and categories, taken as public")
    add("--epsilon", metavar="E", help="the privacy budget for the whole run")
    add("--out", metavar="RUN", help="a new folder (default: runs/DATE-TIME)")
    add("--method", help=METHODS)
    add("--config", metavar="YAML", help="further options; flags override it")
    add("--delta", metavar="D", help="default: 1e-5")
    add("--rows", metavar="N", help="rows to write (default: the noisy count)")
    add("--public", metavar="TABLE", help="rows that need no protection, for pmw-pub or a GAN")
    add("--holdout", metavar="SHARE", help="of the rows, to set aside for `evaluate score`")
    add("--seed", metavar="N", help="for weights and sampling; it never reaches the noise")
    add("--device", help="auto (default), cpu or cuda")
    add("--wandb", metavar="MODE", help="off (default), offline or online; DP values only")
    add("--dry-run", action="store_true", help="check, and show the plan; spend and write nothing")
    add("--resume", action="store_true", help="go on with a stopped run, within the same epsilon")
    add("--ledger", metavar="JSON", help="a file that adds up all runs on this table")
    add("--cap", metavar="E", help="for a new ledger: the most epsilon that they may spend")
    add("--cap-delta", metavar="D", help="and the most delta (default: 1e-4)")
    add("--insecure-noise-seed", metavar="N", help="for tests: fix the noise, and lose all privacy")
    add("--non-private", action="store_true", help="a GAN baseline with no noise, and no privacy")
    _flags.dialect(parser)
    _flags.quiet(parser)


def run(data: Any, schema: Any, dry_run: bool, **options: Any) -> None:
    if data is None and schema is None:
        from dpgen.release import _example
        from dpgen.release._config import load_config

        print("No --data was given, so this trains on the example table.", flush=True)
        data, schema = _example.load_example().private, _example.SCHEMA
        if options["epsilon"] is None and not options["non_private"]:
            options["epsilon"] = load_config(options["config"], {}).epsilon or 1
    elif data is None:
        raise OptionError("data", "is required with --schema.")
    elif schema is None:
        raise OptionError("schema", "is required with --data. `dpgen schema` drafts one.")
    if dry_run:
        print(dpgen.dry_run(data, schema, **options))
        return
    run = dpgen.train(data, schema, **options)
    privacy = run.privacy
    claim = privacy["private"] and f"epsilon {privacy['epsilon']:g}, delta {privacy['delta']:g}"
    print(f"Wrote {run.path / 'synthetic.csv'} ({claim or 'NOT PRIVATE'}).")
    if (page := run.path / "report.html").exists():
        print(f"{page} describes it for whoever receives it.")
    if run._stored.holdout:
        print(f"The held-out rows are in {run.path.resolve()}.holdout. Keep that file private.")
