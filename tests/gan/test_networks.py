import numpy as np
import torch
from torch.nn.utils import parameters_to_vector
from torch.utils._python_dispatch import TorchDispatchMode

from dpgen.gan.checkpoints import Checkpoint
from dpgen.gan.networks import Architecture, new_pair
from dpgen.privacy.default_discriminator import one_pass_sum

ARCHITECTURE = Architecture((3, 1, 2), 4, 8, 8, ordered=(3, 0, 0))
PROPORTIONS = [np.array([0.7, 0.2, 0.1]), np.array([1.0]), np.array([0.1, 0.9])]


def test_fakes_are_one_hot_draws_from_each_columns_softmax():
    generator, _ = new_pair(ARCHITECTURE, PROPORTIONS, np.random.default_rng(0))
    rng = torch.Generator().manual_seed(0)
    probabilities = generator.probabilities(20_000, rng)
    fakes = generator.fakes(probabilities, rng)
    assert fakes.requires_grad
    assert set(fakes.unique().tolist()) == {0, 1}
    assert all((block.sum(dim=1) == 1).all() for block in fakes.split(ARCHITECTURE.sizes, dim=1))
    torch.testing.assert_close(fakes.mean(0), probabilities.mean(0), atol=0.01, rtol=0)
    np.testing.assert_allclose(fakes.detach().mean(0), np.concatenate(PROPORTIONS), atol=0.07)


def test_a_checkpoint_keeps_the_weights_of_its_own_step(tmp_path):
    generator, discriminator = new_pair(ARCHITECTURE, PROPORTIONS, np.random.default_rng(0))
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


def test_the_block_softmax_and_its_gradient_are_those_of_a_softmax_for_each_column():
    generator, _ = new_pair(ARCHITECTURE, PROPORTIONS, np.random.default_rng(0))
    logits = torch.randn(6, 4, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    logits[:3] += 1e4  # one shift for all columns would round the others to zero
    expected = torch.cat([block.softmax(0) for block in logits.split(ARCHITECTURE.sizes)]).T
    torch.testing.assert_close(generator.softmaxes(logits), expected)
    assert torch.autograd.gradcheck(generator.softmaxes, logits.requires_grad_())


def test_a_steps_tensor_operations_do_not_grow_with_the_columns():
    class Counter(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            self.count += 1
            return function(*arguments, **options or {})

    def operations(repeats):
        architecture = Architecture((3, 1, 2) * repeats, 4, 8, 8, ordered=(3, 0, 0) * repeats)
        rng = np.random.default_rng(0)
        generator, discriminator = new_pair(architecture, PROPORTIONS * repeats, rng)
        latents = torch.Generator().manual_seed(0)
        with Counter() as counter:
            fakes = generator.fakes(generator.probabilities(5, latents), latents)
            one_pass_sum(discriminator, 1.0, fakes.detach(), torch.ones(5))
            discriminator(fakes).sum().backward()
        return counter.count

    assert operations(2) == operations(20) > 0
