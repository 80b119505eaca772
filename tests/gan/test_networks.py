import numpy as np
import torch
from torch.nn.utils import parameters_to_vector

from dpgen.gan.checkpoints import Checkpoint
from dpgen.gan.networks import Architecture, new_pair

ARCHITECTURE = Architecture((3, 1, 2), 4, 8, 8, ordered=(3, 0, 0))
SHARES = [np.array([0.7, 0.2, 0.1]), np.array([1.0]), np.array([0.1, 0.9])]


def test_fakes_are_one_hot_draws_from_each_columns_softmax():
    generator, _ = new_pair(ARCHITECTURE, SHARES, np.random.default_rng(0))
    rng = torch.Generator().manual_seed(0)
    probabilities = generator.probabilities(20_000, rng)
    fakes = generator.fakes(probabilities, rng)
    assert fakes.requires_grad
    assert set(fakes.unique().tolist()) == {0, 1}
    assert all((block.sum(dim=1) == 1).all() for block in fakes.split(ARCHITECTURE.sizes, dim=1))
    torch.testing.assert_close(fakes.mean(0), probabilities.mean(0), atol=0.01, rtol=0)
    np.testing.assert_allclose(fakes.detach().mean(0), np.concatenate(SHARES), atol=0.07)


def test_a_checkpoint_keeps_the_weights_of_its_own_step(tmp_path):
    generator, discriminator = new_pair(ARCHITECTURE, SHARES, np.random.default_rng(0))
    rows, weights = torch.eye(6), parameters_to_vector(generator.parameters())
    outputs = discriminator(rows)
    checkpoint = Checkpoint.snapshot(5, generator, discriminator)
    with torch.no_grad():
        generator.output.bias += 1
        discriminator.output.bias += 1
    checkpoint.save(tmp_path)
    loaded = Checkpoint.load(tmp_path, 5, ARCHITECTURE)
    assert torch.equal(parameters_to_vector(loaded.generator.parameters()), weights)
    assert torch.equal(loaded.discriminator(rows), outputs)
