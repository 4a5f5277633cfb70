"""The presets that are installed with the package. This imports only the standard library, so listing them is fast."""

from importlib.resources import files
from pathlib import Path

_PRESET_PACKAGE = "muzero.configs"


def list_presets(family: str = "") -> dict[str, str]:
    """Return the description of each preset, which is the comment on its first line, by the preset's name.

    `family` is a subdirectory of configs/, such as "alphago". By default, these are the presets of `muzero train`.
    """
    paths = sorted(Path(str(files(_PRESET_PACKAGE)), family).glob("*.yaml"), key=str)
    return {path.stem: path.read_text("utf-8").splitlines()[0].lstrip("# ") for path in paths}


def get_preset_path(name: str, family: str = "") -> Path:
    """Return the YAML file of the preset `name` in `family`."""
    return Path(str(files(_PRESET_PACKAGE)), family, f"{name}.yaml")
