"""The glimpse eye, and the sender that is used with it."""

import numpy as np
import pytest
import torch

from popsim.data.worlds.glyphs import draw_glyphs
from popsim.data.worlds.sqoop import FONT_SIZES, SqoopSettings
from popsim.models.eyes.encoders import GlimpseEye
from popsim.models.eyes.image_segmentation import WINDOW_SIZE, find_connected_components
from popsim.models.messages import MessageSettings
from popsim.models.receivers import RECEIVERS, get_final_state
from popsim.models.sampling import TokenSampler
from popsim.models.senders import SENDERS
from popsim.models.sizes import Sizes
from popsim.random_streams import RandomStream

STREAM, CPU = RandomStream(3, 0, np.arange(1)), torch.device("cpu")
SIZES = Sizes((3, 64, 64), 1.0, 128, 32, 50, 15, False, True)


def crop_to_content(mask):
    rows, columns = np.nonzero(mask)
    return mask[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1].tolist()


@pytest.mark.parametrize("letters", FONT_SIZES)
def test_components_match_letters_and_ranks_unless_letters_touch(letters):
    world = SqoopSettings(letters=letters).build(0)
    meanings = world.sample(STREAM, 300)
    images = world.render(world.describe(STREAM, meanings), CPU)[0].movedim(1, -1).numpy()
    components = find_connected_components(images, np.full((300, 3), 100 / 255))
    shapes = [crop_to_content(np.rint(glyph * 100) > 51) for glyph in draw_glyphs(FONT_SIZES[letters])]
    counts = np.bincount(components.image_indices)
    assert counts.max() == letters
    assert np.mean(counts == letters) > 0.95
    for image_index in np.flatnonzero(counts == letters):
        in_image = components.image_indices == image_index
        for window, ranks in zip(
            components.windows[in_image], components.ranks[in_image] + (letters - 1) / 2, strict=True
        ):
            letter, row = meanings[0, image_index].reshape(2, letters)[:, int(ranks[0])]
            assert row == ranks[1]
            assert np.shape(crop_to_content(window)) == np.shape(shapes[letter])
            assert np.mean(np.equal(crop_to_content(window), shapes[letter])) > 0.95


def test_components_do_not_span_images_and_large_ones_are_cropped():
    images = np.ones((3, 40, 30, 1), np.float32)
    images[:2, :, 4:6] = 0  # a full-height dark bar in two of the three images
    components = find_connected_components(images, np.ones((3, 1)))
    assert components.image_indices.tolist() == [0, 1]
    assert components.windows.sum((1, 2)).tolist() == [2 * WINDOW_SIZE] * 2


def test_output_depends_on_order_and_not_on_position():
    torch.manual_seed(0)
    world, eye = SqoopSettings(letters=2).build(0), GlimpseEye(SIZES).eval()
    scenes = [[0, 1, 0, 1, 0, 20, 0, 20], [0, 1, 0, 1, 9, 44, 30, 36], [0, 1, 1, 0, 0, 20, 20, 0]]
    scene, moved, flipped = eye(world.render(np.array(scenes), CPU))
    torch.testing.assert_close(scene, moved)
    assert torch.cosine_similarity(scene, flipped, 0) < 0.95


def test_blank_images_give_finite_outputs_and_gradients():
    eye, blank = GlimpseEye(SIZES), torch.zeros(2, 3, 64, 64)
    eye(blank).sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in eye.parameters())
    assert eye.eval()(blank).isfinite().all()


def test_untrained_orthogonal_lstm_rarely_repeats_symbols():
    torch.manual_seed(0)
    repeats = {}
    for name in ("lstm", "lstm-orthogonal"):
        sampler = TokenSampler.create_greedy(MessageSettings(vocabulary=50, length=15), 1, 200)
        SENDERS[name](SIZES)(torch.randn(200, 128), *sampler.unbind())
        symbols = sampler.get_output().symbols[0]
        repeats[name] = (symbols[1:] == symbols[:-1]).float().mean()
    assert repeats["lstm-orthogonal"] < 0.1 < 0.5 < repeats["lstm"]


def test_untrained_orthogonal_lstm_distinguishes_a_message_from_its_rotation():
    torch.manual_seed(0)
    messages, steps = torch.eye(50)[torch.randint(50, (200, 15))], torch.full((200,), 15)
    similarities = {}
    for name in ("lstm", "lstm-orthogonal"):
        receiver = RECEIVERS[name](SIZES)
        states = [get_final_state(receiver(one, steps), steps) for one in (messages, messages.roll(1, 1))]
        similarities[name] = torch.cosine_similarity(*(one - one.mean(0) for one in states)).mean()
    assert similarities["lstm-orthogonal"] < 0.2 < 0.6 < similarities["lstm"]
