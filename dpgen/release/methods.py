"""The table of methods: each one's stages, and their default shares of the budget."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from dpgen.estimation.mixture import Mixture
from dpgen.estimation.pool import Pool
from dpgen.gan.rejection import reject
from dpgen.marginals.one_hot import realness
from dpgen.release import query_methods
from dpgen.release.config import MethodName
from dpgen.release.stages import Stages
from dpgen.synthesizers.marginal_rounds import WORKING_ROWS


@dataclass(frozen=True)
class Method:
    build: Callable[[Stages], Pool | Mixture]
    shares: Mapping[str, float]


def boosted_gan(stages: Stages) -> Pool:
    """A stage whose share is 0 is left out."""
    shares = stages.budget.shares
    if not shares["gan"]:
        pool = stages.independent_pool()
    elif not shares["boosting"]:
        pool = stages.draw_pool(stages.train_gan(), WORKING_ROWS)
    else:
        pool, _ = stages.boost(stages.train_gan(), WORKING_ROWS)
    pool, potentials = stages.fit_marginals(pool)
    return stages.reject_afresh(pool, potentials) if shares["rejection"] else pool


def dpgan(stages: Stages) -> Pool:
    return stages.draw_pool(stages.train_gan()[-1:])


def dpgan_drs(stages: Stages) -> Pool:
    last = stages.train_gan()[-1]
    pool = stages.draw_pool([last])
    return reject(pool, realness([last.discriminator], pool.codes, pool.sizes)[0])


def pgb(stages: Stages) -> Pool:
    pool, _ = stages.boost(stages.train_gan())
    return pool


def pgb_drs(stages: Stages) -> Pool:
    return reject(*stages.boost(stages.train_gan()))


_GAN_SHARES = {"count": 0.01, "columns": 0.19, "gan": 0.8}
_QUERY_SHARES = {"count": 0.01, "columns": 0.19, "queries": 0.8}
_PGB_SHARES = {"count": 0.01, "columns": 0.19, "gan": 0.7, "boosting": 0.1}
_BOOSTED_SHARES = {
    "count": 0.005,
    "columns": 0.2,
    "gan": 0.1,
    "boosting": 0.005,
    "marginals": 0.685,
    "rejection": 0.005,
}

METHODS: Mapping[MethodName, Method] = {
    "boosted-gan": Method(boosted_gan, _BOOSTED_SHARES),
    "dpgan": Method(dpgan, _GAN_SHARES),
    "dpgan-drs": Method(dpgan_drs, _GAN_SHARES),
    "pgb": Method(pgb, _PGB_SHARES),
    "pgb-drs": Method(pgb_drs, _PGB_SHARES),
    "pategan": Method(dpgan, _GAN_SHARES),
    "mwem": Method(query_methods.mwem, _QUERY_SHARES),
    "pmw-pub": Method(query_methods.pmw_pub, _QUERY_SHARES | {"queries": 0.78, "support": 0.02}),
    "dualquery": Method(query_methods.solved, _QUERY_SHARES),
    "fem": Method(query_methods.solved, _QUERY_SHARES),
    "hdmm": Method(query_methods.hdmm, _QUERY_SHARES),
    "privbayes": Method(query_methods.privbayes, _QUERY_SHARES),
    "independent": Method(Stages.independent_pool, {"count": 0.01, "columns": 0.99}),
}
