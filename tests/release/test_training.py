import json
from unittest import mock

import lightning
import numpy as np
import pandas as pd
import pytest
import torch
import yaml

import dpgen
from dpgen.privacy import discriminators
from dpgen.privacy.curator import Curator
from dpgen.privacy.handle import PrivateUnits
from dpgen.release.config import load_config
from dpgen.synthesizers.registry import METHODS, method_class
from tests.support import FITTED_METHODS, QUICK, SCHEMA, patients, recomputed_epsilon


@pytest.mark.parametrize("method", FITTED_METHODS)
def test_each_method_spends_its_budget_and_no_more(train, method):
    run = train(method=method, rows=77)
    assert run.synthetic.shape == (77, 5)
    stages = set(method_class(method)().fractions) - {"moments", "shapes"}  # on only 500 rows
    assert {spend["stage"] for spend in run.privacy["spends"]} - {"structure", "means"} == stages
    assert run.privacy["epsilon"] == 1
    assert recomputed_epsilon(run.privacy) <= 1
    assert recomputed_epsilon(run.privacy, [run.privacy["order"]]) > 0.9999
    assert run.steps == ((3, 8, 12) if "gan" in method_class(method)().fractions else ())


@pytest.mark.parametrize("epsilon", [0.01, 50, 1000])
def test_an_extreme_epsilon_runs_within_its_claim(train, epsilon):
    assert recomputed_epsilon(train(epsilon=epsilon).privacy) <= epsilon


def test_the_plan_follows_the_noisy_count_and_never_the_true_one(train, monkeypatch):
    plans, gradient_of, counts = [], PrivateUnits.gradient_of, Curator.counts

    def of_120_rows(self, true, budget, about):
        """Every count is as on one table, whatever the rows."""
        sums, sd = counts(self, 0 * true, budget, about)
        return 0 * sums + 120 / len(sums), sd

    def watched(self, discriminator, plan):
        plans.append(plan)
        return gradient_of(self, discriminator, plan)

    monkeypatch.setattr(Curator, "counts", of_120_rows)
    monkeypatch.setattr(PrivateUnits, "gradient_of", watched)
    runs = [train(patients(rows), method="dpgan") for rows in (99, 100, 101)]
    assert plans == [plans[0]] * 3
    assert (plans[0].mechanism.sample_rate, plans[0].batch_size) == (32 / 120, 32)
    assert [run.privacy for run in runs] == [runs[0].privacy] * 3
    assert [len(run.synthetic) for run in runs] == [120] * 3


def test_no_seed_reaches_the_noise(train):
    def mixture(**options):
        lightning.seed_everything(0, verbose=False)
        run = train(seed=0, **options)
        return run.privacy["private"], (run.path / "mixture.safetensors").read_bytes()

    first, second = mixture(insecure_noise_seed=None), mixture(insecure_noise_seed=None)
    assert first[0] is second[0] is True
    assert first[1] != second[1]
    seeded = mixture(insecure_noise_seed=7)
    assert seeded == mixture(insecure_noise_seed=7)
    assert seeded[0] is False


def test_training_leaves_the_callers_random_state_alone(train):
    before = torch.get_rng_state()
    train()
    assert torch.equal(torch.get_rng_state(), before)


def test_the_stored_config_repeats_the_run(train):
    first = train(seed=None, config=QUICK | {"budget": {"gan": 0.5}})
    assert yaml.safe_load((first.path / "config.yaml").read_text())["budget"]["gan"] == 0.5
    again = train(seed=None, epsilon=None, config=first.path / "config.yaml")
    pd.testing.assert_frame_equal(first.synthetic, again.synthetic)


def test_a_run_that_fails_records_what_it_spent(train, tmp_path, monkeypatch):
    monkeypatch.setattr(PrivateUnits, "choice_among", mock.Mock(side_effect=MemoryError))
    with pytest.raises(MemoryError):
        train(out=tmp_path / "run")
    spends = json.loads((tmp_path / "run/privacy.json").read_text())["spends"]
    assert {spend["stage"] for spend in spends} - {"structure", "means"} == {
        "count",
        "columns",
        "gan",
    }
    assert not (tmp_path / "run/synthetic.csv").exists()
    with pytest.raises(dpgen.InputError, match="not a finished run"):
        dpgen.load(tmp_path / "run")


def test_the_default_keeps_links_and_blanks_at_a_generous_epsilon(train):
    config = {"gan": {"steps": 100}, "boosting": {"pool_rows": 20_000, "rounds": 20}}
    real = patients(5000)
    rows = train(real, epsilon=8, config=config).synthetic
    assert np.mean(rows["packs"].isna() == (rows["smokes"] == "no")) > 0.98

    def link(table):
        return np.corrcoef(table["age"], table["ill"] == "yes")[0, 1]

    assert link(rows) == pytest.approx(link(real), abs=0.05)


@pytest.mark.parametrize("method", ["dpgan", "pgb-drs"])
def test_the_gan_alone_learns_a_link(train, method):
    config = {"gan": {"steps": 500, "batch_size": 128}, "boosting": {"pool_rows": 5000}}
    rows = train(patients(5000), epsilon=8, method=method, config=config).synthetic
    assert np.mean(rows["packs"].isna() == (rows["smokes"] == "no")) > 0.8


def test_six_rows_give_only_declared_values(train):
    schema = {"columns": {name: SCHEMA["columns"][name] for name in ("age", "ward")}}
    rows = train(patients(6), schema, epsilon=0.1, rows=500).synthetic
    assert rows.notna().all(axis=None)
    assert rows["age"].between(0, 110).all()


@pytest.mark.parametrize("column", [{"type": "category", "values": [3]}, SCHEMA["columns"]["age"]])
def test_a_single_constant_column(train, column):
    run = train(pd.DataFrame({"x": [3] * 500}), {"columns": {"x": column}}, epsilon=10)
    assert np.mean(run.synthetic["x"].astype(int) == 3) > 0.95


def test_a_column_of_mostly_zeros_is_written_in_whole_numbers_and_keeps_them(train):
    rng = np.random.default_rng(0)
    rows = patients(3000).assign(
        age=np.where(rng.random(3000) < 0.85, 0, rng.integers(1, 110, 3000))
    )
    cells = pd.read_csv(train(rows).path / "synthetic.csv", dtype=str)["age"]
    assert cells.isin(map(str, range(111))).all()
    assert np.mean(cells == "0") == pytest.approx(0.85, abs=0.03)


def test_weak_settings_get_warnings(train, caplog):
    train(method="independent")
    assert "swamp" not in caplog.text
    assert "delta" not in caplog.text
    wide = pd.DataFrame({f"c{at}": [0, 1] * 75 for at in range(60)})
    schema = {"columns": {name: {"type": "category", "values": [0, 1]} for name in wide}}
    train(wide, schema, epsilon=0.5, delta=0.02, method="independent")
    assert "Noise will swamp" in caplog.text
    assert "delta 0.02 is large" in caplog.text


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("method", [name for name in METHODS if method_class(name).trains_gan])
def test_the_whole_chain_on_cuda(train, tmp_path, method):
    torch.cuda.reset_peak_memory_stats()
    run = train(patients(2000), method=method, device="cuda", epsilon=5)
    assert torch.cuda.max_memory_allocated() > torch.cuda.memory_allocated()
    assert recomputed_epsilon(run.privacy) <= 5
    for network in dpgen.load(run.path).checkpoint(run.steps[-1]):
        assert all(p.device.type == "cpu" and p.isfinite().all() for p in network.parameters())
    rows, test = dpgen.sample(run, 100, seed=0), patients(200, seed=1)
    dpgen.trajectory(rows, SCHEMA, test=test, repeats=2, seed=0, out=tmp_path / "advice")
    assert (tmp_path / "advice/trajectory.png").exists()


@pytest.mark.parametrize("left_out", [("gan", "boosting"), ("boosting",), ("rejection",)])
def test_a_stage_with_no_share_is_left_out_and_the_rest_spend_it_all(train, left_out):
    privacy = train(config=QUICK | {"budget": dict.fromkeys([*left_out, "moments"], 0)}).privacy
    stages = {spend["stage"] for spend in privacy["spends"]}
    assert stages - {"means"} == {*method_class("boosted-gan")().fractions, "structure"} - {
        *left_out,
        "moments",
        "shapes",
    }
    assert 0.9999 < recomputed_epsilon(privacy, [privacy["order"]]) <= 1


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"budget": {"gan": 0, "boosting": 0.1}}, "boosting needs the GAN"),
        ({"budget": {"gan": 0}, "boosting": {"rounds": 5}}, "boosting needs the GAN"),
        ({"budget": {"gan": 1e-300}}, "0, or at least"),
        ({"budget": {"boosting": 0}, "method": "pgb"}, "only boosted-gan"),
        ({"workload": {"sets": [["age", "wart"]]}}, "'wart' is not a column"),
        ({"workload": {"sets": [["age", "ward", "ill", "packs"]]}}, "up to 3"),
    ],
)
def test_a_config_that_cannot_run_is_refused_before_any_spending(train, tmp_path, config, message):
    with pytest.raises(dpgen.InputError, match=message):
        train(config=config, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_the_workload_draws_the_rounds_to_a_weaker_link(train):
    rng = np.random.default_rng(0)
    a, c = rng.integers(2, size=(2, 4000))
    real = pd.DataFrame({"a": a, "b": a, "c": c, "d": c ^ (rng.random(4000) < 0.2)})
    schema = {"columns": {name: {"type": "category", "values": [0, 1]} for name in real}}

    def agreement(workload=None):
        config = QUICK | {"marginals": {"rounds": 1}, "workload": workload}
        left_out = dict.fromkeys(["gan", "boosting", "rejection", "moments"], 0)  # they find links
        config |= {"budget": left_out, "structure": {"most_fraction": 0}}
        run = train(real, schema, epsilon=5, config=config)
        stored = load_config(run.path / "config.yaml", {}).workload
        assert (stored and stored.sets) == (workload and (("c", "d"),))
        return np.mean(run.synthetic["c"] == run.synthetic["d"])

    assert agreement() < 0.6
    assert agreement({"sets": [["d", "c"]]}) == pytest.approx(0.8, abs=0.04)


@pytest.mark.parametrize("method", ["dpgan-drs", "pgb-drs"])
def test_the_published_form_has_only_the_neural_steps_and_rejects_for_free(train, method):
    gan = QUICK["gan"] | {"quadratic": 0, "rejection": "published"}
    run = train(method=method, config=QUICK | {"gan": gan})
    spends = run.privacy["spends"]
    assert [s["count"] for s in spends if s["stage"] in ("gan", "rejection")] == [gan["steps"]]
    assert recomputed_epsilon(run.privacy, [run.privacy["order"]]) > 0.9999


def test_a_users_own_discriminator_is_clipped_by_opacus_and_stored(train, monkeypatch):
    monkeypatch.setattr(discriminators, "one_pass_sum", lambda *_: pytest.fail("one pass"))
    run = train(config=QUICK | {"gan": QUICK["gan"] | {"further_layers": [6, 5]}})
    first, last = (run.checkpoint(run.steps[at])[1] for at in (0, -1))
    assert [layer.out_features for layer in last.further] == [6, 5]
    assert not torch.equal(first.further[0].weight, last.further[0].weight)
    assert recomputed_epsilon(run.privacy) <= 1
