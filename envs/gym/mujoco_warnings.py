"""MuJoCo's warning handler. Without one, MuJoCo prints each warning and appends it to ./MUJOCO_LOG.TXT."""

import sys
import warnings


def install_warning_handler() -> None:
    """Route MuJoCo's warnings to Python's, if MuJoCo is imported and the user has set no handler."""
    mujoco = sys.modules.get("mujoco")
    if mujoco and mujoco.get_mju_user_warning() is None:
        mujoco.set_mju_user_warning(_forward_warning)


def _forward_warning(message: str) -> None:
    # gymnasium's own model files use deprecated attributes. Python hides that category by default.
    category = DeprecationWarning if "deprecated" in message else RuntimeWarning
    warnings.warn(f"MuJoCo: {message}", category, stacklevel=1)
