"""Worlds of raw pixels, eyes on timm models, and trained agents that take image files."""

import copy
import json
import pickle
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.numpy import load_file

import popsim
from popsim.data.images.stored_model import StoredModel
from popsim.models.eyes.settings import EyeSettings
from popsim.models.sizes import Sizes
from popsim.models.stacking.stacked_agents import get_named_tensors
from popsim.models.stacking.vmap import run_mapped
from popsim.runs.jobs import load_job
from popsim.storage.checkpoint import Checkpoint, add_prefix, select_by_prefix
from popsim.storage.world_copy import add_checksum, write_inputs
from tests.imaging.small_inputs import MEAN, STD, save_model, write_pixel_world
from tests.small_runs import read_sorted_table

CONFIG = {
    "rounds": 4,
    "batch": 4,
    "game": {"kind": "referential", "candidates": 2},
    "message": {"vocabulary": 4, "length": 2},
    "agents": {"hidden": 8, "embedding": 4},
    "community": {"senders": 1, "receivers": 1},
    "survey": {"items": 4},
    "placement": {"threads": 1, "analysts": 0},
}


def build_eye(stimulus_shape, **settings):
    return EyeSettings(**settings).build(Sizes(stimulus_shape, 1, 8, 4, 4, 2, False, True))


def run_training(output_directory, world, overrides=()):
    popsim.run({**CONFIG, "world": world}, overrides, out=output_directory, runtime="inline", quiet=True)
    return output_directory


@pytest.fixture
def pixels(tmp_path):
    return write_pixel_world(tmp_path)


def test_a_stimulus_is_the_central_square_and_a_copy_is_one_item(pixels, tmp_path):
    shutil.copy(tmp_path / "photos/b/03.png", tmp_path / "photos/b/copy.png")
    world = load_job({"world": pixels}).world.build(0)
    meanings = np.concatenate([world.get_split_meanings(split) for split in ("train", "validation", "test")])
    assert len(meanings) == 12
    for meaning, stimulus in zip(meanings, world.render(meanings, torch.device("cpu")), strict=True):
        label, name = world.format_meaning(meaning).split()
        expected = np.asarray(Image.open(tmp_path / "photos" / name))[:, 4:20] / 255
        assert name.startswith(label)
        np.testing.assert_allclose(stimulus.permute(1, 2, 0), expected, atol=1e-6)


def test_too_many_pixels_are_refused_before_any_file_is_read(tmp_path):
    for index in range(1366):
        (tmp_path / f"{index}.png").touch()
    with pytest.raises(popsim.PopsimError, match=r"1,366 pictures .* limit is 4 GiB. Lower world\.size"):
        load_job({"world": {"kind": "pixels", "folder": tmp_path, "size": 1024}})


@pytest.mark.parametrize("shape", [(3, 32, 32), (3, 16, 48), (1, 8, 8)])
def test_an_eye_in_training_has_the_features_of_timm_in_evaluation(tmp_path, shape):
    model = save_model(tmp_path, zero_init_last=False, drop_rate=0.5, drop_path_rate=0.5)
    eye, stimuli = build_eye(shape, model=str(tmp_path)).train(), torch.rand(3, *shape)
    resized = [
        [np.array(Image.fromarray(channel.numpy()).resize((32, 32), Image.BICUBIC)) for channel in stimulus]
        for stimulus in stimuli
    ]
    normalized = (np.clip(resized, 0, 1) - np.reshape(MEAN, (3, 1, 1))) / np.reshape(STD, (3, 1, 1))
    features = []
    eye.layer.register_forward_pre_hook(lambda _, inputs: features.append(inputs[0]))
    eye(stimuli)
    torch.testing.assert_close(features[0], model(torch.tensor(normalized).float()), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("optimizer_class", [torch.optim.Adam, torch.optim.SGD])
def test_fine_tuning_equals_training_the_plain_model_at_the_scaled_rate(tmp_path, optimizer_class):
    model = save_model(tmp_path, zero_init_last=False).double()
    eye = build_eye((3, 32, 32), model=str(tmp_path), learning_rate_factor=0.1).double()
    head, stimuli = copy.deepcopy(torch.nn.Sequential(eye.layer, eye.centring)), torch.rand(4, 3, 32, 32)
    normalized = (stimuli.double() - eye.mean) / eye.std
    groups = [{"params": model.parameters(), "lr": 1e-3}, {"params": head.parameters()}]
    optimizers = [optimizer_class(parameters, 1e-2) for parameters in (eye.parameters(), groups)]
    directions = torch.randn(4, 8)
    for _ in range(3):
        outputs = eye(stimuli.double()), head(model(normalized))
        torch.testing.assert_close(*outputs, atol=1e-3, rtol=0)
        for output, optimizer in zip(outputs, optimizers, strict=True):
            optimizer.zero_grad()
            (output * directions).sum().backward()
            optimizer.step()


def test_vmap_runs_several_eyes_as_each_runs_alone(tmp_path):
    """A GPU takes this path."""
    save_model(tmp_path, zero_init_last=False)
    eyes, stimuli = (
        [build_eye((3, 16, 16), model=str(tmp_path)) for _ in range(2)],
        torch.rand(2, 4, 3, 16, 16),
    )
    torch.nn.init.normal_(eyes[1].offsets[0])
    tensors = [get_named_tensors(eye) for eye in eyes]
    stacked = {name: torch.stack([own[name] for own in tensors]) for name in tensors[0]}
    parameters = {name: stacked.pop(name) for name, tensor in tensors[0].items() if tensor.requires_grad}
    result = run_mapped(eyes[0], parameters, stacked, [], [stimuli])
    assert not isinstance(result, str), result
    expected = torch.stack([eye(own) for eye, own in zip(eyes, stimuli, strict=True)])
    torch.testing.assert_close(result[0], expected, atol=1e-3, rtol=0)


@pytest.mark.slow
def test_groups_have_their_own_models_and_resume_without_any_file(pixels, tmp_path, capsys):
    models = {
        "tuned": save_model(tmp_path / "tuned", zero_init_last=False),
        "frozen": save_model(tmp_path / "frozen", "test_efficientnet"),
    }
    groups = {
        name: {
            "senders": 1,
            "receivers": 1,
            "agents.eye": {"model": str(tmp_path / name), "fine_tune": tunes},
        }
        for name, tunes in (("tuned", True), ("frozen", False))
    }
    turnover = {"every": 3, "rule": "all"}  # newborns need the pretrained weights after the resume
    overrides = {"community": {"senders": 2, "receivers": 2, "groups": groups, "turnover": turnover}}
    whole = tmp_path / "whole"
    popsim.run({**CONFIG, "world": pixels}, overrides, out=whole, runtime="inline")
    assert "eagerly" not in capsys.readouterr().err
    run = run_training(tmp_path / "run", pixels, {**overrides, "rounds": 2})
    for name in ("tuned", "frozen", "photos"):
        shutil.rmtree(tmp_path / name)
    popsim.resume(run, {"rounds": 4}, runtime="inline", quiet=True)
    assert read_sorted_table(run, "utterances") == read_sorted_table(whole, "utterances")
    np.testing.assert_equal(Checkpoint.read(run).state, Checkpoint.read(whole).state)

    agents = popsim.load_agents(run)
    tuned, frozen = (agents.sender(agent).eye for agent in agents.senders)
    assert tuned.offsets[0].any() and not len(frozen.offsets)
    for eye, model in zip((tuned, frozen), models.values(), strict=True):
        torch.testing.assert_close(eye.backbone.network.state_dict(), model.state_dict(), atol=0, rtol=0)


@pytest.mark.slow
def test_a_concept_game_with_views_and_batch_candidates_replays_its_survey(pixels, tmp_path, capsys):
    config = {
        **CONFIG,
        "world": {**pixels, "validation": 0, "test": 0},
        "game": {"kind": "concept", "candidates": "batch"},
        "views": {"receiver": {"crop": 8, "count": 2}},
        "survey": {"items": 12, "noise_control": True},
    }
    status = popsim.run(config, out=tmp_path / "run", runtime="inline")
    assert status.candidates == 2 and "eagerly" not in capsys.readouterr().err
    agents = popsim.load_agents(tmp_path / "run")
    games = agents.panel()
    choices = agents.receiver(1).listen(agents.sender(0).speak(games.stimuli), games.candidates)
    (accuracy,) = read_sorted_table(tmp_path / "run", "crossplay")["accuracy"].to_pylist()
    assert (choices == games.targets).mean() == pytest.approx(accuracy)
    assert agents.played(0, 0).candidates.shape == (4, 4, 3, 8, 8)

    receiver, file, seen = agents.receiver(1), tmp_path / "photos/a/00.png", []
    receiver.eye.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    receiver.listen([[1, 2]], [[file]])
    np.testing.assert_allclose(
        255 * seen[0][0].permute(1, 2, 0), np.asarray(Image.open(file))[4:12, 8:16], 1e-5
    )


def test_a_stored_model_cannot_open_other_files_and_damage_is_detected(tmp_path):
    save_model(tmp_path / "model")
    name, file = str(tmp_path / "model"), tmp_path / "inputs.safetensors"
    write_inputs(file, StoredModel.open(name, None).get_inputs())
    inputs = load_file(file)
    prefix = next(iter(inputs)).partition("/")[0]
    arrays = select_by_prefix(inputs, prefix)
    config = json.loads(arrays["config"].tobytes()) | {"model_args": {"checkpoint_path": "weights.pt"}}
    arrays["config"] = np.frombuffer(json.dumps(config).encode(), np.uint8)

    def build_stored_eye():
        settings = EyeSettings.model_validate({"model": name}, context={"run": tmp_path})
        settings.build(Sizes((3, 8, 8), 1, 8, 4, 4, 2, False, True))

    write_inputs(file, add_prefix(prefix, arrays))
    with pytest.raises(popsim.PopsimError, match="does not match its checksum"):
        build_stored_eye()
    del arrays["popsim.crc"]
    write_inputs(file, add_prefix(prefix, add_checksum(arrays)))
    with pytest.raises(popsim.PopsimError, match="cannot hold checkpoint_path"):
        build_stored_eye()


@pytest.mark.parametrize(
    ("eye", "expected_error"),
    [
        ({"model": "any", "kind": "linear"}, "both select the eye"),
        ({"fine_tune": False}, "only with a model"),
        ({"input_size": 32}, "only with a model"),
        ({"model": "any", "fine_tune": False, "learning_rate_factor": 0.5}, "no effect with fine_tune=false"),
    ],
)
def test_eye_keys_without_an_effect_are_refused(eye, expected_error):
    with pytest.raises(popsim.PopsimError, match=expected_error):
        load_job({"agents": {"eye": eye}})


def test_a_model_refuses_vectors(tmp_path):
    save_model(tmp_path)
    with pytest.raises(popsim.PopsimError, match=r"set world\.kind=pixels"):
        build_eye((10,), model=str(tmp_path))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["pixels", "pictures"])
def test_trained_agents_take_image_files(pixels, tmp_path, kind):
    features = {"kind": "pictures", "folder": pixels["folder"], "model": str(tmp_path / "model")}
    save_model(tmp_path / "model", zero_init_last=False)
    run = run_training(tmp_path / "run", pixels if kind == "pixels" else features)
    moved = (tmp_path / "photos").rename(tmp_path / "moved")
    agents = popsim.load_agents(run)
    sender, receiver, games = agents.sender(0), agents.receiver(1), agents.panel("train")
    files = [moved / agents.world.format_meaning(meaning).split()[1] for meaning in games.meanings]
    seen = []
    for agent in (sender, receiver):
        agent.eye.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))

    messages = sender.speak(files[::-1])
    receiver.listen(messages[:2], [[files[3], str(files[0])], [files[0], files[2]]])
    torch.testing.assert_close(seen, [games.stimuli.flip(0), games.stimuli[[3, 0, 0, 2]]], atol=1e-3, rtol=0)
    assert pickle.loads(pickle.dumps(agents.sender(0))).speak(files[::-1]) == messages
    for argument, expected_error in [(files[0], "as a list"), ([moved / "none.png"], "could not be read")]:
        with pytest.raises(popsim.PopsimError, match=expected_error):
            sender.speak(argument)
    if kind == "pictures":
        save_model(tmp_path / "model", seed=1, zero_init_last=False)
        with pytest.raises(popsim.PopsimError, match="no longer gives the features"):
            popsim.load_agents(run).sender(0).speak(files)
