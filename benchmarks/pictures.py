"""Games per second on SQOOP pictures: the share spent on sampling scenes, and EGG with the same modules."""

from benchmarks.measurement import format_spread, print_heading, print_row
from benchmarks.peer import get_peer_name, read_clock
from benchmarks.trials import TrialCoordinator, run_popsim_trial
from popsim.data.worlds.sqoop import SqoopSettings

CONFIGS = ["sqoop-referential", "sqoop-community"]
SAMPLING_METHODS = ["sample", "distractors", "describe"]


def measure_sampling_share(config, overrides, seconds):
    """Return games per second, and the fraction of the time spent in `SAMPLING_METHODS`."""
    calls = []

    def wrap_with_timer(method):
        def call(*arguments, **keywords):
            started, result = read_clock(), method(*arguments, **keywords)
            calls.append((started, read_clock()))
            return result

        return call

    class TimedSettings(SqoopSettings):
        def world(self, split_seed):
            # Wrap the instance's methods: a subclass of the world would be sampled on a slower path.
            world = super().world(split_seed)
            for name in SAMPLING_METHODS:
                setattr(world, name, wrap_with_timer(getattr(world, name)))
            return world

    def create_coordinator(job, session):
        return TrialCoordinator(job.model_copy(update={"world": TimedSettings(**dict(job.world))}), session)

    trial = run_popsim_trial(
        config, overrides, "inline", seconds=seconds, create_coordinator=create_coordinator
    )
    sampling_seconds = sum(ended - started for started, ended in calls if started > trial.started)
    return trial.rate, sampling_seconds / (trial.ended - trial.started)


def compare_with_egg(overrides, repeats, seconds):
    """Print the rates of popsim and of EGG, whose eyes are the same networks."""
    from benchmarks.egg_pictures import measure_throughput

    print_heading("`sqoop-community`, eye", "popsim", "EGG", "ratio")
    for eye, uses_kernel in (("compact", False), ("conv", False), ("conv", True)):
        changes = overrides | {"agents.eye.kind": eye}
        trials = [
            (
                run_popsim_trial("sqoop-community", changes, "inline", seconds=seconds).rate,
                measure_throughput("sqoop-community", changes, seconds, uses_kernel),
            )
            for _ in range(repeats)
        ]
        ratios = [own / peer for own, peer in trials]
        label = f"{eye}, EGG with popsim's kernel" if uses_kernel else eye
        print_row(label, *map(format_spread, zip(*trials, strict=True)), format_spread(ratios, ".2f"))


def main(repeats=3, seconds=3.0, overrides=None):
    print_heading("config, inline", "games per second", "share of a step spent on sampling")
    for config in CONFIGS:
        rates, shares = zip(
            *(measure_sampling_share(config, overrides or {}, seconds) for _ in range(repeats)), strict=True
        )
        print_row(f"`{config}`", format_spread(rates), format_spread(shares, ".1%"))
    if get_peer_name() == "EGG":
        print()
        compare_with_egg(overrides or {}, repeats, seconds)
