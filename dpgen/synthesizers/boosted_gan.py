"""The default method: a DP-GAN, marginal rounds, then rejection against the fitted model."""

from collections.abc import Mapping

import numpy as np

from dpgen.common.errors import OptionError
from dpgen.statistics.signal import signal
from dpgen.synthesizers.gan_steps import Boosting, Gan
from dpgen.synthesizers.gans import GanMethod
from dpgen.synthesizers.marginal_rounds import MarginalRounds
from dpgen.synthesizers.means import Means
from dpgen.synthesizers.moments import SecondMoments
from dpgen.synthesizers.options import MarginalsConfig, StructureConfig
from dpgen.synthesizers.public import PublicMix, PublicStart
from dpgen.synthesizers.rejection import Rejection
from dpgen.synthesizers.shapes import Shapes
from dpgen.synthesizers.steps import Step
from dpgen.synthesizers.structure import Patterns
from dpgen.tables.schema import Category, Schema

HISTOGRAM_SIGNAL = 100
MOST_HANDED_OVER = 0.85  # of the marginal rounds' fraction


class BoostedGan(GanMethod):
    """The default method. Subclass it to add a step, or to change one."""

    opening = {"count": 0.005, "columns": 0.2}
    optional_stages = True
    fits_histories = True

    marginals: MarginalsConfig = MarginalsConfig()
    structure: StructureConfig = StructureConfig()

    def steps(self) -> list[Step]:
        return [
            Patterns(self.structure.most_fraction, self.most_bins),
            Means(),
            PublicStart(self.most_bins),
            Gan(0.1, self.gan, self.own, quadratic=0.95, only_starts=True),
            Boosting(0.005 if self.boosting.is_tuned else 0, self.boosting),
            MarginalRounds(0.685, self.marginals.rounds, self.workload),
            PublicMix(),
            Shapes(0.08),
            Rejection(0.005, self.gan),
            SecondMoments(0.12),
        ]

    @property
    def most_bins(self) -> int:
        return self.marginals.most_bins

    def check(self, schema: Schema) -> None:
        """A workload's size has no limit here, as marginals that are too large are coarsened."""
        stated = self.workload
        if stated and (stated.kind != "marginals" or max(map(len, stated.sets or ())) > 3):
            problem = "boosted-gan takes a workload of marginals of up to 3 columns."
            raise OptionError("config", problem)

    def adapted_fractions(
        self, fractions: Mapping[str, float], noisy_rows: int, schema: Schema, rho: float
    ) -> Mapping[str, float]:
        """The other stages take budget from the marginal rounds, or give it to them."""
        whole, columns = signal(noisy_rows, rho), len(schema.columns)
        numbers = sum(not isinstance(column, Category) for column in schema.columns.values())
        numeric = numbers**2 / columns  # their count, times their proportion of the columns
        where = np.log(whole / columns)
        narrow = np.interp(columns, (2, 14), (1.7, 0.6))  # few columns have little dependence
        # The GAN learns many weak trends at once. That pays where the rounds cannot reach each pair
        # of many numbers, until noise swamps it too. The rounds are better at categories.
        gan = np.interp(where, np.log((2, 10, 30, 300, 2_500)), (1, 4.2, 4.2, 1, 0.4))
        # Rejection needs one histogram that stands clear of its noise, and many numbers to sum.
        rejection = max((HISTOGRAM_SIGNAL / whole) ** 2 / Rejection.fraction, 0.4)
        factors = {
            "columns": np.interp(where, np.log((11, 50, 150)), (2.5, 2, narrow)),
            "gan": min(gan, np.interp(numeric, (4, 20), (0.45, 4.2))),
            "rejection": min(rejection, np.interp(numeric, (4, 20), (0.4, 6))),
        }
        if not (most := MOST_HANDED_OVER * fractions.get("marginals", 0)):
            return fractions
        taken = {stage: float(by - 1) * fractions.get(stage, 0) for stage, by in factors.items()}
        scale = most / max(sum(taken.values()), most)
        taken["marginals"] = -sum(taken.values())
        return {stage: own + scale * taken.get(stage, 0) for stage, own in fractions.items()}
