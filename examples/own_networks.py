"""A residual generator and a discriminator with layer norm, watched by Lightning, then boosted."""

from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import CSVLogger
from statsmodels.datasets import fair
from torch import Tensor, nn

import dpgen
from dpgen.gan import GAN


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.block = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))

    def forward(self, units: Tensor) -> Tensor:
        return units + self.block(units)


def make_generator(sizes: tuple[int, ...], latent: int) -> nn.Module:
    """From [B, latent] to the logits [B, sum(sizes)]."""
    layers = nn.Linear(latent, 32), Residual(32), Residual(32), nn.Tanh()
    return nn.Sequential(*layers, nn.Linear(32, sum(sizes)))


def make_discriminator(sizes: tuple[int, ...]) -> nn.Module:
    """From one-hot rows [B, sum(sizes)] to the logits [B]. Batch norm would be refused."""
    layers = nn.Linear(sum(sizes), 32), nn.LayerNorm(32), nn.LeakyReLU(0.2)
    return nn.Sequential(*layers, nn.Linear(32, 1), nn.Flatten(0))


class WeightNorm(Callback):
    """The weights have had only noisy gradients, so logging them costs no privacy."""

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        assert isinstance(pl_module, GAN)
        pl_module.log("weight_norm", nn.utils.get_total_norm(pl_module.discriminator.parameters()))


if __name__ == "__main__":
    survey = fair.load_pandas().data
    bounds = {"age": (17.5, 42), "yrs_married": (0.5, 23), "children": (0, 5.5), "educ": (9, 20)}
    columns = {name: {"type": "float", "min": a, "max": b} for name, (a, b) in bounds.items()}
    logger = CSVLogger("logs")
    run = dpgen.train(
        survey[list(columns)],
        {"columns": columns},
        epsilon=2,
        method="pgb",  # a DP-GAN, then Post-GAN Boosting of its checkpoints
        gan={"steps": 200, "batch_size": 128, "latent_size": 16},
        generator=make_generator,
        discriminator=make_discriminator,
        callbacks=[WeightNorm()],
        logger=logger,
    )
    print(run.synthetic.corr().round(2))
    print(f"{run.path} verifies: {dpgen.verify(run)['passed']}. Curves are in {logger.log_dir}.")
