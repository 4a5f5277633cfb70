"""A user's own Lightning callbacks and loggers."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from muzero.errors import UserError

if TYPE_CHECKING:  # Lightning takes seconds to import, and only the ranks need it
    from lightning.pytorch import Callback
    from lightning.pytorch.loggers import Logger


class LightningHooks(NamedTuple):
    """The `callbacks` and `loggers` arguments of `muzero.train`."""

    callbacks: Sequence["Callback"] = ()
    loggers: Sequence["Logger"] = ()

    def validate_types(self) -> None:
        """Raise `UserError` for an object of the wrong type, or a callback whose job the run already does."""
        if not any(self):
            return
        from lightning.pytorch import Callback, callbacks, loggers

        for name, hooks, expected_type in (
            ("callbacks", self.callbacks, Callback),
            ("loggers", self.loggers, loggers.Logger),
        ):
            if not isinstance(hooks, Sequence) or not all(isinstance(hook, expected_type) for hook in hooks):
                raise UserError(
                    f"{name} must be a list of lightning.pytorch's {expected_type.__name__}s, got {hooks!r}."
                )
        for callback in self.callbacks:
            if isinstance(callback, callbacks.Checkpoint | callbacks.ProgressBar):
                raise UserError(
                    f"callbacks cannot include {type(callback).__name__}: "
                    "a run saves itself and shows its own progress."
                )
