"""The commands that make and check a release. Each declares its flags and calls its Python twin."""

import sys
from argparse import ArgumentParser
from collections import Counter
from pathlib import Path
from typing import Any, NoReturn

import dpgen
from dpgen.cli import flags
from dpgen.common.errors import OptionError, quote
from dpgen.synthesizers.registry import DEFAULT, METHODS

METHOD_HELP = f"{', '.join(METHODS)} (default: {DEFAULT})"


def declare_schema(parser: ArgumentParser) -> None:
    """Draft a schema from a table, or from linked ones. Not private."""
    parser.set_defaults(command=run_schema)
    parser.add_argument(
        "data", metavar="DATA", help="a table's file; or a folder, workbook or URL of linked tables"
    )
    parser.add_argument("--out", required=True, metavar="YAML", help="a new file for the draft")
    flags.dialect(parser)
    flags.quiet(parser)


def run_schema(**options: Any) -> None:
    drafted = dpgen.draft_schema(**options)
    tables = drafted.get("tables", {"": drafted})
    columns = [column for table in tables.values() for column in table["columns"].values()]
    kinds = Counter(column["type"] for column in columns)
    counted = ", ".join(f"{count} {kind}" for kind, count in kinds.items())
    print(f"Wrote {options['out']}, with these columns: {counted}.")
    formulas = sum("formula" in column for column in columns)
    if (rules := sum(len(table.get("rules", ())) for table in tables.values())) or formulas:
        print(f"It proposes {formulas} formula(s) and {rules} rule(s).")
    if "tables" in drafted:
        below = ", ".join(quote(name) for name in tables if name != drafted["unit"])
        rows = f", with its rows in {below}" if below else ""
        print(f"It protects each row of {quote(drafted['unit'])}{rows}.")
    elif "unit" in drafted:
        kept = "all their rows" if "history" in drafted else "one row of each"
        print(f"It takes each {quote(drafted['unit'])} for a person, and keeps {kept}.")
    print("It is NOT PUBLIC. Read it, correct it, and then set 'confirmed: true' in it.")


def declare_example(parser: ArgumentParser) -> None:
    """Write the example table and its schema to a folder."""
    parser.set_defaults(command=run_example)
    parser.add_argument("--out", required=True, metavar="DIR", help="a new folder")
    parser.add_argument(
        "--linked", action="store_true", help="a simulated hospital's linked tables"
    )


def run_example(out: str, linked: bool = False) -> None:
    from dpgen.release.example import write_example

    print(f"Wrote {', '.join(write_example(Path(out), linked))} to {out}.")


def declare_train(parser: ArgumentParser) -> None:
    """Make a private release from a table."""
    parser.set_defaults(command=run_train)
    add = parser.add_argument
    add(
        "--data",
        metavar="TABLE",
        help="the private table, or linked ones as a folder, workbook or database URL "
        "(default: the example, at epsilon 1)",
    )
    add("--schema", metavar="YAML", help="its columns, bounds and categories, taken as public")
    add("--epsilon", metavar="E", help="the privacy budget for the whole run")
    add("--out", metavar="RUN", help="a new folder (default: runs/DATE-TIME)")
    add("--method", help=METHOD_HELP)
    add("--config", metavar="YAML", help="further options; flags override it")
    add("--delta", metavar="D", help="default: 1e-5")
    add("--rows", metavar="N", help="rows, or linked units, to write (default: the noisy count)")
    add("--public", metavar="TABLE", help="rows that need no protection, or an earlier run")
    add("--public-weight", metavar="COLUMN", help="of the public table, if it is weighted")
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
    flags.dialect(parser)
    flags.quiet(parser)


def run_train(data: Any, schema: Any, dry_run: bool, **options: Any) -> None:
    if data is None and schema is None:
        from dpgen.release import example
        from dpgen.release.config import load_config

        print("No --data was given, so this trains on the example table.", flush=True)
        data, schema = example.load_example().private, example.SCHEMA
        if options["epsilon"] is None and not options["non_private"]:
            options["epsilon"] = load_config(options["config"], {}).epsilon or 1
    elif data is None:
        raise OptionError("data", "is required with --schema.")
    elif schema is None:
        raise OptionError("schema", "is required with --data. `dpgen schema` drafts one.")
    if dry_run:
        print(dpgen.dry_run(data, schema, **options))
        return
    was_finished = options["resume"] and Path(options["out"] or "", "run.json").exists()
    run = dpgen.train(data, schema, **options)
    if was_finished:
        return  # a note has said what was checked
    privacy = run.privacy
    claim = privacy["private"] and f"epsilon {privacy['epsilon']:g}, delta {privacy['delta']:g}"
    written = run.path / ("synthetic" if run._stored.schema.is_linked else "synthetic.csv")
    print(f"Wrote {written} ({claim or 'NOT PRIVATE'}).")
    if (page := run.path / "report.html").exists():
        print(f"{page} describes it for whoever receives it.")
    if run._stored.holdout:
        print(f"The held-out rows are in {run.path.resolve()}.holdout. Keep that file private.")


def declare_sample(parser: ArgumentParser) -> None:
    """Draw more rows from a run, at no cost in privacy."""
    parser.set_defaults(command=run_sample)
    add = parser.add_argument
    add("run", metavar="RUN", help="a run folder")
    add("--rows", metavar="N", help="default: the run's noisy count; histories come whole")
    add("--out", required=True, metavar="FILE", help="a new .csv, .parquet, .xlsx or .sqlite")
    add("--where", action="append", metavar="COLUMN=VALUE", help="or COLUMN=LOW..HIGH; may repeat")
    add("--seed", metavar="N", help="for the same rows again")


def run_sample(**options: Any) -> None:
    drawn = dpgen.sample(**options)
    tables = drawn if isinstance(drawn, dict) else {"": drawn}
    sizes = {name: rows if isinstance(rows, int) else len(rows) for name, rows in tables.items()}
    counts = (f"{size:,} rows{name and f' of {name}'}" for name, size in sizes.items())
    print(f"Wrote {', '.join(counts)} to {options['out']}.")


def declare_refit(parser: ArgumentParser) -> None:
    """Make a new release from a run's stored measurements, at no cost in privacy."""
    parser.set_defaults(command=run_refit)
    add = parser.add_argument
    add("run", metavar="RUN", help="a run folder; no private file is needed")
    add("--out", required=True, metavar="NEW", help="a new run folder")
    add("--rows", metavar="N", help="default: as many as the run wrote")
    add("--config", metavar="YAML", help="for its `boosting.pool_rows`")
    add("--seed", metavar="N", help="for the same release again")
    add("--device", help="auto (default), cpu or cuda")
    flags.quiet(parser)


def run_refit(**options: Any) -> None:
    print(f"Wrote {dpgen.refit(**options).path}. Nothing more was spent.")


def declare_verify(parser: ArgumentParser) -> None:
    """Recompute a run's epsilon, and check its files and its fit."""
    parser.set_defaults(command=run_verify)
    parser.add_argument("run", metavar="RUN", help="a run folder; no private file is needed")


def run_verify(run: str) -> None:
    found = dpgen.verify(run)
    if found["claimed_epsilon"] is not None:
        print(
            f"The claim: epsilon {found['claimed_epsilon']:g}, delta {found['delta']:g} "
            f"({found['neighbours']}).",
            f"Recomputed from the spends: epsilon {found['recomputed_epsilon']:.7g}.",
            sep="\n",
        )
    if found["schema_origin"] not in (None, "declared"):
        print(
            f"The claim does not cover the schema, which was {quote(found['schema_origin'], 80)}."
        )
    if found["matching_files"]:
        print(
            f"{found['matching_files']:,} file(s) match their hashes. Hashes kept in the folder "
            "show damage, and not forgery."
        )
    if not found["passed"]:
        fail(found["problems"])
    if found["misfit"]:
        print(f"warning: {found['misfit']}", file=sys.stderr)
    print("Passed, with a warning on the fit." if found["misfit"] else "Passed.")


def fail(problems: list[str]) -> NoReturn:
    sys.stdout.flush()
    print(*(f"FAILED: {problem}" for problem in problems), sep="\n", file=sys.stderr)
    sys.exit(1)


def declare_audit(parser: ArgumentParser) -> None:
    """Attack a method on simulated tables, to test its claim."""
    parser.set_defaults(command=run_audit)
    add = parser.add_argument
    add("--method", help=METHOD_HELP)
    add("--epsilon", required=True, metavar="E", help="the claim to test")
    add("--delta", metavar="D", help="default: 1e-5")
    add(
        "--trials",
        metavar="N",
        help="whole runs to attack (default: 2000, or 1000 with DP-SGD, whose own attack takes "
        "100 short trainings for each)",
    )
    add("--person", action="store_true", help="plant a whole person in a table of histories")
    add("--linked", action="store_true", help="plant a whole unit in linked tables")
    flags.results(parser)
    flags.quiet(parser)


def run_audit(**options: Any) -> None:
    found = dpgen.audit(**options)
    claim, attacks = found["claimed_epsilon"], found["attacks"]
    for name, attack in attacks.items():
        shape = ", if the trade-off curve is Gaussian" if attack["curve"] == "gaussian" else ""
        print(f"{name}, {attack['trials']:,} trials: at least {attack['lower_bound']:.3g}{shape}.")
    print(
        f"With 95% confidence the true epsilon is at least {found['lower_bound']:.3g}. "
        f"The claim is {claim:g}.",
        f"Wrote audit.json and audit.png to {options['out']}.",
        sep="\n",
    )
    if not found["passed"]:
        fail(["The bound is over the claim."])
    if (ceiling := max(attack["ceiling"] for attack in attacks.values())) <= claim:
        print(f"So few trials can show at most {ceiling:.3g}, so they could not refute the claim.")
