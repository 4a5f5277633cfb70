"""Time a preset's updates on one core: with Winograd's convolution, and with torch's in each native precision."""

import argparse
from functools import partial
from unittest import mock

import torch

from muzero import config, hardware
from muzero.benchmark import TrainingWorkloads, Workload, measure_rates
from muzero.networks import winograd


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--preset", default="go9")
    parser.add_argument("--seconds", type=float, default=5)
    arguments = parser.parse_args()
    cpu = torch.device("cpu")
    torch.set_num_threads(1)
    hardware.disable_malloc_trimming()
    training = TrainingWorkloads(config.load_config(arguments.preset, arguments.overrides), cpu)

    def run_update(precision: str, use_winograd: bool) -> int:
        training.learner.precision = precision
        supports_input = winograd.supports_input if use_winograd else lambda x, weight: False
        with mock.patch.object(winograd, "supports_input", supports_input):
            return training.run_update()

    workloads: dict[str, Workload] = {"Winograd": partial(run_update, "fp32", True)}
    for precision in ("fp32", hardware.select_training_precision(cpu)):
        workloads[f"torch in {precision}"] = partial(run_update, precision, False)
    rates = measure_rates(workloads, arguments.seconds)
    for name, rate in rates.items():
        print(f"{name}: {rate:,.0f} positions/s, {rate / rates['torch in fp32']:.2f} times torch in fp32")


if __name__ == "__main__":
    main()
