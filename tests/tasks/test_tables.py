"""Per-action tables under the default settings."""

import pytest

from helpers import read_metrics
from muzero import config
from muzero.build import runs


@pytest.mark.slow
def test_a_table_whose_row_count_matches_the_actions_by_coincidence_is_learned(tmp_path):
    overrides = "env.id=case_envs:SensorTable-v0 seed=1 train.steps=400 eval.times=1 eval.games=300 trainer.devices=1"
    settings = config.load_config("puzzle", [*overrides.split(), "wandb.mode=disabled", f"run.dir={tmp_path}"])
    assert read_metrics(runs.start_run(settings, "").run_directory)[-1]["eval/return"] >= 0.85
