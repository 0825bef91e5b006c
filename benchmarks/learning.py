"""The accuracy and duration of the bundled configs, run from the command line on Ray."""

import tempfile

import popsim
from benchmarks.measurement import time_python

RUNS = [
    *(("quickstart", seed) for seed in (0, 1, 2)),
    ("sqoop-referential", 0),
    ("sqoop-community", 0),
    ("sqoop-parts", 0),
]


def main(runs=RUNS):
    print("| config | seed | whole command | test accuracy | worst pair | with messages shuffled |")
    print("| --- | --- | --- | --- | --- | --- |")
    for config, seed in runs:
        with tempfile.TemporaryDirectory() as out:
            seconds = time_python("-m", "popsim", "run", config, f"seed={seed}", "--out", out)
            (accuracies,) = popsim.query(
                "SELECT avg(accuracy), min(accuracy), avg(shuffled_accuracy) FROM crossplay "
                "WHERE split = 'test' AND round = (SELECT max(round) FROM crossplay)",
                out,
            ).to_pylist()
        cells = " | ".join(f"{accuracy:.1%}" for accuracy in accuracies.values())
        print(f"| `{config}` | {seed} | {seconds:.0f} s | {cells} |", flush=True)


if __name__ == "__main__":
    main()
