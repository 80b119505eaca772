"""Each command calls its Python twin, and says what came of it."""

from collections.abc import Callable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import dpgen
from dpgen._errors import OptionError


def train(data: Any, schema: Any, out: str | None, **options: Any) -> None:
    if data is None and schema is None:
        from dpgen.release import _example
        from dpgen.release._config import load_config

        print("No --data was given, so this trains on the example table.", flush=True)
        data, schema = _example.load_example().private, _example.SCHEMA
        if options["epsilon"] is None:
            options["epsilon"] = load_config(options["config"], {}).epsilon or 1
    elif data is None:
        raise OptionError("data", "is required with --schema.")
    elif schema is None:
        raise OptionError("schema", "is required with --data.")
    run = dpgen.train(data, schema, out=out or f"runs/{datetime.now():%Y%m%d-%H%M%S}", **options)
    privacy = run.privacy
    claim = f"epsilon {privacy['epsilon']:g}, delta {privacy['delta']:g}"
    print(f"Wrote {run.path / 'synthetic.csv'} ({claim if privacy['private'] else 'NOT PRIVATE'}).")
    if run._stored.holdout:
        print(f"The held-out rows are in {run.path.resolve()}.holdout. Keep that file private.")


def sample(**options: Any) -> None:
    print(f"Wrote {len(dpgen.sample(**options)):,} rows to {options['out']}.")


def example(out: str) -> None:
    from dpgen.release._example import write_example

    print(f"Wrote {', '.join(write_example(Path(out)))} to {out}.")


def fit(**options: Any) -> None:
    from dpgen.report._wording import INTERVAL_CAVEAT

    result = dpgen.fit(**options)
    print(result.coefficients.to_string(index=False, float_format="{:.4g}".format))
    print(f"The fit {'passed' if result.diagnostics['converged'] else 'FAILED'} its diagnostics.")
    if result.diagnostics["synthetic_rows"]:
        print(INTERVAL_CAVEAT)
    predictions = "" if result.predictions is None else ", predictions"
    print(f"Wrote the coefficients, odds ratios{predictions} and diagnostics to {options['out']}.")


def trajectory(**options: Any) -> None:
    from dpgen.report._wording import evidence, instruction

    advice = dpgen.trajectory(**options).advice
    print(f"Advice: {instruction(advice)}. {advice['reason']}", *evidence(advice), sep="\n")
    print(f"Wrote trajectory.html, its plot, tables and advice.json to {options['out']}.")


def score(**options: Any) -> None:
    from dpgen.report._wording import gain_sentence, instruction

    answer = dpgen.score(**options)
    print(f"Answer: {instruction(answer)}.", gain_sentence(answer), sep="\n")
    audience = "may be published" if answer["publishable"] else "is for the candidates' owner"
    audience = audience if answer["privacy"]["private"] else "is NOT PRIVATE"
    print(f"Wrote {Path(options['out'], 'answer.json')}, which {audience}.")
    print(f"{answer['share_left']:.0%} of the held-out rows' budget is left.")


def study(**options: Any) -> None:
    print(dpgen.study(**options).summary.to_string(index=False, float_format="{:.4g}".format))
    print(f"Wrote study.csv, summary.csv and study.png to {options['out']}.")


def utility(**options: Any) -> None:
    result = dpgen.utility(**options)
    for ways, errors in result.marginals.groupby("ways")["error"]:
        print(f"{ways}-way marginal error: mean {errors.mean():.4f}, worst {errors.max():.4f}")
    if result.prediction is not None:
        print(result.prediction.to_string(index=False, float_format="{:.4f}".format))
    print(f"Wrote the scores to {options['out']}. They are not private.")


COMMANDS: Mapping[str, Callable[..., None]] = {
    command.__name__: command
    for command in (train, sample, example, fit, trajectory, score, utility, study)
}
