"""The base class of every component's settings: frozen dataclasses that validate their fields."""

from dataclasses import dataclass, field, fields

from muzero.errors import UserError, suggest_name

_DEFAULT_UPPER_BOUND = 10**15  # above any practical value, and fits in 64 bits


def make_range_field[Number: float | None](default: Number, low: float, high: float = _DEFAULT_UPPER_BOUND) -> Number:
    """Return a dataclass field whose value is None or a number in the closed range from `low` to `high`."""
    return field(default=default, metadata={"range": (low, high)})


def make_choice_field[Name: str | None](default: Name, *alternatives: str) -> Name:
    """Return a dataclass field whose value is `default` or one of `alternatives`."""
    return field(default=default, metadata={"choices": (default, *alternatives)})


@dataclass(frozen=True)
class Settings:
    """A section of a config. Each field is a key, and the docstring below the field is that key's help.

    An error message starts with the field's name, so that the config loader can prefix the section's name.
    """

    def __post_init__(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            choices = setting.metadata.get("choices")
            if choices and value not in choices:
                raise UserError(f"{setting.name} cannot be '{value}'. {suggest_name(value, filter(None, choices))}")
            if "range" in setting.metadata and value is not None:
                low, high = setting.metadata["range"]
                if not (isinstance(value, int | float) and low <= value <= high):
                    raise UserError(f"{setting.name} must be a number from {low:,} to {high:,}, not {value}.")
