"""Actors and task pools on a Ray cluster that is already running. All tests here share it."""

import json
import os
import threading
import time

import psutil
import pytest
import ray

import popsim
from popsim.distributed.connection import connect_to_ray
from popsim.distributed.factory import open_runtime
from popsim.distributed.ray_tasks import TaskPool, TaskResources
from tests.imaging.small_inputs import save_model, write_pixel_world
from tests.small_runs import SMALL_CONFIG, find_actor_processes, have_exited, read_sorted_table, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def private_cluster():
    """The resources are only declared. Ray pickles the tests' nested functions and classes by value."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_OVERRIDE_RESOURCES", json.dumps({"CPU": 4, "GPU": 2, "memory": 8 * 10**9}))
        with connect_to_ray(None):
            yield


def test_each_worker_gets_its_own_gpu_and_the_cluster_stays_running(tmp_path):
    class GpuProbe:
        def get_devices(self):
            return os.environ["CUDA_VISIBLE_DEVICES"]

    with open_runtime("ray") as runtime:
        gpus, devices = runtime.assign_devices(2, None)
        probes = [runtime.spawn_actor(GpuProbe, gpus=gpus) for _ in devices]
        visible_devices = runtime.get_results([probe.call(GpuProbe.get_devices) for probe in probes])
    assert (devices, sorted(visible_devices)) == (["cuda", "cuda"], ["0", "1"])
    with pytest.raises(popsim.PopsimError, match=r"3 hosts needs 3 GPUs, and Ray sees 2\."):
        popsim.run("quickstart", ["placement.gpus_per_host=1", "placement.sender_hosts=2"], out=tmp_path)
    assert ray.is_initialized()


def test_pixels_views_and_training_methods_match_inline(tmp_path):
    save_model(tmp_path / "model")
    tuned = {"eye": {"model": str(tmp_path / "model")}, "sender": "transformer", "optimizer": "rmsprop"}
    config = SMALL_CONFIG | {
        "rounds": 10,
        "world": write_pixel_world(tmp_path),
        "game": {"kind": "referential", "candidates": "batch", "score": "cosine"},
        "views": {"sender": {"jitter": 0.2, "blur": 1}, "receiver": {"crop": 12, "flip": 0.5}},
        "channel": {"kind": "reinforce", "baseline": "learned"},
        "agents": SMALL_CONFIG["agents"] | {"sender_kl": {"weight": 0.5}},
        "community": {
            "senders": 2,
            "receivers": 2,
            "groups": {
                "tuned": {"senders": 1, "receivers": 1, "agents": tuned},
                "plain": {"senders": 1, "receivers": 1},
            },
            "imitation": {"every": 3, "students": 1},
        },
        "placement": {"gpus_per_host": 0, "threads": 1, "analysts": 0},
    }
    results = []
    for runtime in ("ray", "inline"):
        divergences, run = [], tmp_path / runtime

        def record_divergence(round, metrics, divergences=divergences):
            divergences += [value for name, value in metrics.items() if name.endswith("sender_kl")]

        popsim.run(config, out=run, runtime=runtime, quiet=True, callback=record_divergence)
        tables = [read_sorted_table(run, name) for name in ("utterances", "crossplay", "imitations")]
        assert divergences and all(map(len, tables))
        results.append((divergences, tables))
    assert results[0] == results[1]


def test_tasks_share_the_cores_and_a_request_that_fits_no_node_is_rejected(tmp_path):
    pool = TaskPool(tmp_path)
    requests = [(1e9, 0, 9), (1e9, 0, 2), (1e9, 0, 1), (4e9, 0, 9), (1e9, None, 9)]
    assert [
        pool.allocate_resources(TaskResources(memory, None, gpus), task_count).cores
        for memory, gpus, task_count in requests
    ] == [1, 2, 4, 2, 2]
    with pytest.raises(popsim.PopsimError) as error:
        pool.allocate_resources(TaskResources(9e9, None, 0), 1)
    assert str(error.value) == (
        "No node fits a run (cores: 1, memory_gb: 9.0, GPUs: 0). "
        "Ray offers at most cores: 4, memory_gb: 8.0, GPUs: 2."
    )


def test_a_crashing_task_is_attempted_three_times(tmp_path):
    def record_attempt(name, stop, core_count):
        with (tmp_path / name).open("a") as file:
            print(os.environ.get("CUDA_VISIBLE_DEVICES"), core_count, file=file)
        if name == "always" or (name == "once" and len((tmp_path / name).read_text().splitlines()) == 1):
            os._exit(1)

    cpu, gpu = TaskResources(1e9, 1, 0), TaskResources(1e9, 2, 1)
    tasks = [("once", cpu), ("always", cpu), ("gpu", gpu)]
    errors = dict(TaskPool(tmp_path).run_tasks(record_attempt, tasks, threading.Event()))
    assert [errors[index] and errors[index][:24] for index in range(3)] == [
        None,
        "Its process died 3 times",
        None,
    ]
    assert (tmp_path / "gpu").read_text() in ("0 2\n", "1 2\n")
    assert len((tmp_path / "always").read_text().splitlines()) == 3


def test_the_process_of_a_gpu_task_exits_after_it(tmp_path):
    def record_pid(index, stop, core_count):
        (tmp_path / str(index)).write_text(str(os.getpid()))

    pids, tasks = set(), [(index, TaskResources(1e9, 1, 2)) for index in range(2)]
    for index, _ in TaskPool(tmp_path).run_tasks(record_pid, tasks, threading.Event()):
        pids.add(pid := int((tmp_path / str(index)).read_text()))
        wait_until(lambda pid=pid: not psutil.pid_exists(pid))  # before the other task has ended
    assert len(pids) == 2


@pytest.mark.parametrize("interruption", ["stop event", "actor death"])
def test_stop_awaits_running_tasks_and_starts_no_queued_task(tmp_path, interruption):
    def wait_for_stop(index, stop, core_count):
        (tmp_path / f"started-{index}").touch()
        assert stop.wait(100)
        time.sleep(0.5)  # as for a checkpoint
        (tmp_path / f"saved-{index}").touch()

    def find_stop_signal_actors():
        actors = find_actor_processes(psutil.Process(), "_StopSignal")
        return [actor for actor in actors if not have_exited([actor])]

    def interrupt_tasks():
        wait_until(lambda: len(list(tmp_path.glob("started-*"))) >= 2)
        time.sleep(3)  # a third task would start now if a waiting one released its cores
        if interruption == "stop event":
            stop.set()
        else:
            find_stop_signal_actors()[0].kill()

    wait_until(lambda: not find_stop_signal_actors())  # of earlier tests
    stop, tasks = threading.Event(), [(index, TaskResources(1e8, 2, 0)) for index in range(5)]
    threading.Thread(target=interrupt_tasks, daemon=True).start()
    ended = list(TaskPool(tmp_path).run_tasks(wait_for_stop, tasks, stop))
    assert [error for _, error in ended] == [None, None]
    expected = {f"{event}-{index}" for event in ("started", "saved") for index, _ in ended}
    assert {file.name for file in tmp_path.iterdir()} == expected
