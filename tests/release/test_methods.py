import numpy as np
import pandas as pd
import pytest
import torch

import dpgen
from tests.support import FITTED_METHODS, QUICK, SCHEMA, patients


def categories(**sizes):
    return {
        "columns": {n: {"type": "category", "values": list(range(k))} for n, k in sizes.items()}
    }


LINKED = categories(a=5, b=5, c=3, d=2) | {"target": "a"}


def linked(rows, seed=0):
    rng = np.random.default_rng(seed)
    a = rng.choice(5, rows, p=[0.35, 0.25, 0.2, 0.12, 0.08])
    return pd.DataFrame({"a": a, "b": (a + 2) % 5, "c": rng.integers(3, size=rows), "d": 0})


def kept(run):
    rows = run.synthetic.astype(int)
    assert rows["a"].nunique() == rows["b"].nunique() == 5
    return np.mean((rows["a"] + 2) % 5 == rows["b"])


# dpgan-drs and pgb are slow, and have no default that dpgan and pgb-drs lack.
@pytest.mark.parametrize("method", sorted({*FITTED_METHODS} - {"independent", "dpgan-drs", "pgb"}))
def test_each_method_keeps_a_perfect_link_with_its_defaults(train, method):
    unlinked = linked(2000, seed=1).assign(b=linked(2000, seed=2)["b"])
    public = unlinked if method == "pmw-pub" else None
    run = train(linked(20_000), LINKED, method=method, epsilon=4, config=None, public=public)
    assert kept(run) >= (0.6 if method == "pategan" else 0.85)


@pytest.mark.parametrize("loss", ["hinge", "wasserstein"])
def test_the_other_losses_learn_a_perfect_dependence(train, loss):
    """Independent columns would agree in a quarter of the rows."""
    config = {"gan": {"loss": loss, "steps": 200, "batch_size": 128}}
    assert kept(train(linked(20_000), LINKED, method="dpgan", epsilon=4, config=config)) > 0.6


def test_the_conditional_gan_keeps_its_classes_and_its_checkpoints_load(train):
    config = {"gan": {"conditional": True, "steps": 200, "batch_size": 128}}
    run = train(linked(20_000), LINKED, method="dpgan", epsilon=4, config=config)
    assert kept(run) > 0.85
    generator, _ = dpgen.load(run.path).checkpoint(run.steps[-1])
    classes = generator(torch.randn(20_000, 32, generator=torch.Generator().manual_seed(0)))[:, :5]
    assert set(classes.unique().tolist()) == {0, 1}
    np.testing.assert_allclose(
        classes.mean(dim=0).detach(), [0.35, 0.25, 0.2, 0.12, 0.08], atol=0.02
    )


def test_public_rows_start_the_generator_for_free(train):
    runs = [train(linked(2000), LINKED, method="dpgan", public=p) for p in (None, linked(300, 1))]
    assert kept(runs[0]) < 0.5 < 0.8 < kept(runs[1])
    assert runs[0].privacy == runs[1].privacy


def test_the_best_mixture_error_tells_a_public_table_that_cannot_serve(train):
    def error(public):
        run = train(linked(5000), LINKED, method="pmw-pub", epsilon=10, public=public)
        return pd.read_csv(run.path / "best_mixture.csv")["error"][0]

    public = linked(500, seed=1)
    assert error(public) == pytest.approx(0, abs=0.01)
    assert error(public[public["a"] != 0]) == pytest.approx(0.35, abs=0.02)


@pytest.mark.parametrize("method", ["mwem", "dualquery", "fem"])
def test_a_parity_that_no_pair_shows_is_learnt(train, method):
    bits = pd.DataFrame(np.random.default_rng(0).integers(2, size=(5000, 3)), columns=list("abc"))
    config = {"workload": {"kind": "parities", "ways": 4}, "queries": {"rounds": 20}}
    schema = categories(a=2, b=2, c=2, d=2, e=3)
    run = train(bits.assign(d=bits.sum(axis=1) % 2, e=0), schema, method=method, config=config)
    assert (run.synthetic[list("abcd")].astype(int).sum(axis=1) % 2).mean() < 0.2


def test_hdmm_writes_answers_in_the_schemas_words(train):
    config = QUICK | {"workload": {"sets": [["SMOKES", "ill"], ["packs"]]}}
    answers = pd.read_csv(
        train(method="hdmm", config=config).path / "answers.csv", index_col="cell"
    )
    true = len(patients(500).query("smokes == 'no' and ill == 'yes'"))
    count, se = answers.loc["smokes=no; ill=yes", ["count", "se"]]
    assert abs(count - true) < 4 * se < 40
    assert "packs=(missing)" in answers.index


def test_mwem_refuses_a_large_domain_before_reading_a_row(train):
    schema = categories(**{f"c{at}": 10 for at in range(12)})
    with pytest.raises(dpgen.InputError, match=r"1,000,000,000,000 cells.*2,000,000.*boosted-gan"):
        train("absent.csv", schema, method="mwem")


@pytest.mark.parametrize(
    ("method", "config", "message"),
    [
        ("hdmm", {"workload": {"kind": "parities"}}, "not parities"),
        ("fem", {"workload": {"kind": "parities", "sets": [["ward"]]}}, "column of two values"),
        ("pategan", {"gan": {"conditional": True}}, "not for PATE"),
    ],
)
def test_settings_that_a_method_cannot_follow_are_refused(train, method, config, message):
    with pytest.raises(dpgen.InputError, match=message):
        train(method=method, config=config)


@pytest.mark.parametrize("method", ["pgb-drs", "pategan"])
def test_a_non_private_baseline_claims_nothing(train, method, caplog):
    run = train(patients(321), SCHEMA, method=method, epsilon=None, non_private=True)
    assert (run.privacy["private"], run.privacy["epsilon"], run.privacy["spends"]) == (
        False,
        None,
        [],
    )
    assert len(run.synthetic) == 321
    assert "NOT PRIVATE" in caplog.text
    with pytest.raises(dpgen.InputError, match="epsilon: is required"):
        train(epsilon=None, config=run.path / "config.yaml")
