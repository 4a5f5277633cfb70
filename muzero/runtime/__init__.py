"""The infrastructure of a run: ranks, launchers, signals, checkpoints, tracking and the run directory."""
