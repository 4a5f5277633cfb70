"""A faster subclass of ALE's environment."""

import numpy as np
from ale_py import ALEState
from ale_py.env import AtariEnv

_EMPTY_OBSERVATION = np.empty(0, np.uint8)


class Emulator(AtariEnv):
    """ALE's environment without ROM reloads and unused screen copies. It must be wrapped in `AtariPreprocessing`."""

    _initial_state: ALEState | None = None

    def load_game(self) -> None:
        """Restore the cached initial state, unless actions are sticky.

        ALE reloads the ROM at every seeded reset, which takes as long as 300 steps. Only sticky actions use the seed
        that a reload applies.
        """
        if self._initial_state is None or self.ale.getFloat("repeat_action_probability"):
            super().load_game()
            self._initial_state = self.ale.cloneState(include_rng=True)
        else:
            self.ale.restoreState(self._initial_state)

    def _get_obs(self) -> np.ndarray:
        """Skip the screen copy: the preprocessing itself fetches the two screens in four that it needs."""
        return _EMPTY_OBSERVATION
