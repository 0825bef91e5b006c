"""The plain convolutional eye."""

import pytest
import torch

import popsim
from popsim.models.eyes.encoders import ConvEye, InvariantConvEye
from popsim.models.kernels.filter_maxima import find_filter_maxima, find_maxima_densely
from popsim.models.sizes import Sizes
from tests.small_runs import read_sorted_table


def create_eye(eye_class, shape):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return eye_class(Sizes(shape, 1, 16, 4, 4, 2, False, True))


@pytest.mark.parametrize("density", [0, 0.03, 1])
@pytest.mark.parametrize(
    ("shape", "stride", "size", "padding", "filter_count"),
    [((3, 20, 31), 1, 5, 2, 64), ((3, 23, 17), 2, 8, 3, 128), ((1, 9, 14), 3, 2, 0, 64)],
)
def test_the_kernel_matches_a_dense_convolution(shape, stride, size, padding, filter_count, density):
    generator = torch.Generator().manual_seed(0)
    shapes = (5, *shape), (5, shape[0]), (1, shape[0], stride, stride), (filter_count, 1, size, size)
    objects, backgrounds, *weights = (torch.randn(shape, generator=generator) for shape in shapes)
    objects *= torch.rand(5, 1, *shape[1:], generator=generator) < density
    mixing, filters = (weight.requires_grad_() for weight in weights)
    arguments = objects + backgrounds[:, :, None, None], backgrounds, mixing, filters, padding
    maps = torch.conv2d(torch.conv2d(objects, mixing, stride=stride), filters, padding=padding)
    maxima, positions = maps.flatten(2).max(2)
    expected_gradients = torch.autograd.grad(maxima.square().mean(), weights)
    for function in (find_filter_maxima, find_maxima_densely):
        result = function(*arguments)
        torch.testing.assert_close(result, (maxima, positions))
        gradients = torch.autograd.grad(result[0].square().mean(), weights)
        torch.testing.assert_close(gradients, expected_gradients)


def test_pictures_get_a_gradient_if_they_require_one():
    pictures = torch.rand(2, 3, 16, 16, generator=torch.Generator().manual_seed(0), requires_grad=True)
    create_eye(ConvEye, (3, 16, 16)).eval()(pictures).square().sum().backward()
    assert pictures.grad.abs().sum() > 0


@pytest.mark.parametrize("eye_class", [ConvEye, InvariantConvEye])
def test_only_the_eye_with_coordinates_sees_a_swap(eye_class):
    generator, pictures = torch.Generator().manual_seed(0), torch.full((2, 3, 80, 80), 0.4)
    shape = torch.rand(3, 8, 8, generator=generator) - 0.5
    shapes = torch.stack([shape, shape.mT])  # of equal energy, so that each has some filters' maxima
    pictures[..., 16:24, 16:24] += shapes
    pictures[..., 48:56, 48:56] += shapes.flip(0)
    first, second = create_eye(eye_class, (3, 80, 80)).eval()(pictures)
    assert torch.allclose(first, second, atol=1e-5) == (eye_class is InvariantConvEye)


@pytest.mark.slow
def test_a_linear_sender_on_kernels_matches_its_module(tmp_path):
    changes = {"rounds": 2, "batch": 4, "survey.items": 5, "placement.analysts": 0}
    popsim.run("sqoop-parts", changes, out=tmp_path, runtime="inline", quiet=True)
    agents = popsim.load_agents(tmp_path)
    stored = read_sorted_table(tmp_path, "surveys")["message"].to_pylist()
    assert agents.sender(0).speak(agents.panel().stimuli) == stored


@pytest.mark.parametrize("shape", [(1, 4, 4), (3, 9, 31)])
def test_small_and_odd_pictures_give_finite_features(shape):
    assert create_eye(ConvEye, shape)(torch.rand(2, *shape)).isfinite().all()
