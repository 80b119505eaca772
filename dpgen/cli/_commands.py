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


def sample(**options: Any) -> None:
    print(f"Wrote {len(dpgen.sample(**options)):,} rows to {options['out']}.")


def example(out: str) -> None:
    from dpgen.release._example import write_example

    print(f"Wrote {', '.join(write_example(Path(out)))} to {out}.")


def fit(**options: Any) -> None:
    result = dpgen.fit(**options)
    print(result.coefficients.to_string(index=False, float_format="{:.4g}".format))
    verdict = "passed" if result.diagnostics["converged"] else "FAILED"
    print(f"The fit {verdict} its diagnostics. Its intervals leave out the privacy noise.")
    print(f"Wrote coefficients.csv and diagnostics.json to {options['out']}.")


def trajectory(**options: Any) -> None:
    advice = dpgen.trajectory(**options).advice
    rows = advice["synthetic_rows"]
    use = f"{rows:,} synthetic rows with the {advice['loss']} loss" if rows else "0 synthetic rows"
    print(f"Advice: use {use}. {advice['reason']}")
    if advice["gain"] is not None:
        print(
            f"At the best point, {advice['best_synthetic_rows']:,} rows, the gain in log score is "
            f"{advice['gain']:.4f} (95%: {advice['gain_lower']:.4f} to {advice['gain_upper']:.4f})."
        )
    print(f"Wrote trajectory.png, trajectory.csv and advice.json to {options['out']}.")


def utility(**options: Any) -> None:
    result = dpgen.utility(**options)
    for ways, errors in result.marginals.groupby("ways")["error"]:
        print(f"{ways}-way marginal error: mean {errors.mean():.4f}, worst {errors.max():.4f}")
    if result.prediction is not None:
        print(result.prediction.to_string(index=False, float_format="{:.4f}".format))
    print(f"Wrote the scores to {options['out']}. They are not private.")


COMMANDS: Mapping[str, Callable[..., None]] = {
    command.__name__: command for command in (train, sample, example, fit, trajectory, utility)
}
