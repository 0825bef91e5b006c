"""`sqoop-community` in EGG's Trainer and population sampler, on pictures that are rendered in advance."""

import tempfile
from unittest.mock import patch

import torch
from torch import nn

import popsim
from benchmarks.egg_peer import GumbelGame, core
from benchmarks.peer import DEVICE, read_clock
from popsim.models.kernels.filter_maxima import find_filter_maxima, find_maxima_densely

BATCH_COUNT = 8


class PictureSender(nn.Module):
    """The eye and the layers of a loaded `mlp` sender, with EGG's Gumbel-softmax."""

    def __init__(self, sender, temperature):
        super().__init__()
        self.layers = nn.Sequential(sender.eye, sender.speaker.layer, nn.ReLU(), sender.speaker.output)
        self.sampler = core.gs_wrappers.GumbelSoftmaxLayer(temperature, straight_through=True)
        self.length = sender.message.length

    def forward(self, pictures):
        return self.sampler(self.layers(pictures).unflatten(1, (self.length, -1)))


class PictureReceiver(nn.Module):
    """The eye and the layers of a loaded `mlp` receiver."""

    def __init__(self, receiver):
        super().__init__()
        self.eye = receiver.eye
        self.layers = nn.Sequential(nn.Flatten(), receiver.listener.layer, nn.ReLU(), receiver.head)

    def forward(self, message, candidates):
        features = self.eye(candidates.flatten(0, 1)).unflatten(0, candidates.shape[:2])
        return (features @ self.layers(message)[:, :, None])[:, :, 0]


def compute_loss(_stimuli, _message, _candidates, scores, targets, _):
    return nn.functional.cross_entropy(scores, targets, reduction="none"), {}


def measure_throughput(config, overrides, seconds, uses_kernel):
    """Return EGG's games per second with the modules of `config`, over at least `seconds`.

    Unless `uses_kernel`, the `conv` eye runs in torch's own operators instead of popsim's kernel.
    """
    with tempfile.TemporaryDirectory() as out:
        brief = {"rounds": BATCH_COUNT, "survey.items": 2, "placement.analysts": 0}
        popsim.run(config, overrides | brief, out=out, runtime="inline", quiet=True)
        agents = popsim.load_agents(out)
    job, games = agents.config, (agents.played(index, 0) for index in range(BATCH_COUNT))
    batches = [
        (one.stimuli.to(DEVICE), torch.tensor(one.targets, device=DEVICE), one.candidates.to(DEVICE))
        for one in games
    ]
    core.init(params=[f"--random_seed={job.seed}"])
    torch.distributions.Distribution.set_default_validate_args(False)  # checks that would slow EGG down
    senders = [PictureSender(agents.sender(agent), job.channel.temperature) for agent in agents.senders]
    receivers = [PictureReceiver(agents.receiver(agent)) for agent in agents.receivers]
    sampler = core.UniformAgentSampler(senders, receivers, [compute_loss], job.seed)
    population = core.PopulationGame(GumbelGame(0), sampler).to(DEVICE)
    optimizer = torch.optim.Adam(population.parameters(), 1e-3, fused=True)
    trainer = core.Trainer(population, optimizer, batches, device=DEVICE)
    find_maxima = find_filter_maxima if uses_kernel else find_maxima_densely
    with patch("popsim.models.eyes.encoders.find_filter_maxima", find_maxima):
        trainer.train(1)
        epoch_count, started = 0, read_clock()
        while (elapsed := read_clock() - started) < seconds or not epoch_count:
            trainer.train(1)
            epoch_count += 1
    return epoch_count * BATCH_COUNT * job.batch / elapsed
