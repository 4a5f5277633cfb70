"""The presets. The first line of each is its description in `muzero presets`."""
