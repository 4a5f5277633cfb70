"""Recording of an environment's rendered frames as an H.264 video."""

import math
import sys
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np

from muzero.envs.gym import GymSettings, SyncVectorEnv
from muzero.envs.gym.metadata import FRAME_RATE_KEY
from muzero.secret_store import redact_secrets
from muzero.storage import write_atomically

_MIN_FRAME_SIZE = 320  # pixels on the longer side; smaller frames are upscaled
_DEFAULT_FRAME_RATE = 15


def has_rgb_render_mode(env: gymnasium.Env) -> bool:
    """Return whether `env` declares the render mode rgb_array."""
    return "rgb_array" in env.metadata.get("render_modes", ())


def get_render_error(env_config: GymSettings) -> str | None:
    """Return why the environment cannot render on this machine, or None if it can. MuJoCo needs a display."""
    with closing(env_config.make_vector_env(1, "rgb_array")) as vector_env:
        env = vector_env.episodes[0].env
        if not has_rgb_render_mode(env):
            return f"{env_config.id} has no render mode rgb_array"
        try:
            render_frame(env)
        except Exception as error:  # a user's `render` may raise anything
            return f"{env_config.id} cannot draw here ({redact_secrets(' '.join(str(error).split()))})"
    return None


def get_frame_rate(env: gymnasium.Env) -> float:
    """Return the steps per second at which to show an episode of `env`."""
    return env.metadata.get(FRAME_RATE_KEY) or env.metadata.get("render_fps", _DEFAULT_FRAME_RATE)


def record_video(path: Path, env: SyncVectorEnv, on_step: Callable[[], object]) -> None:
    """Replay the first episode of `env` from its seed, and write it to `path`. `on_step` is called after each step.

    If the environment cannot render, or the replay differs from the episode, print a warning and leave no file.
    """
    import imageio_ffmpeg

    if cause := get_render_error(env.settings):
        print(f"muzero: no video, since {cause}.", file=sys.stderr)
        return
    with closing(env.make_rendering_env(0, "rgb_array")) as rendering_env:
        path.parent.mkdir(exist_ok=True)
        (replay,) = rendering_env.episodes
        options = {"fps": get_frame_rate(replay.env), "macro_block_size": 2, "ffmpeg_log_level": "error"}
        height, width = render_frame(replay.env).shape[:2]
        with write_atomically(path.absolute()) as temporary_path:
            writer = imageio_ffmpeg.write_frames(
                str(temporary_path), (width, height), output_params=["-f", "mp4"], **options
            )
            with closing(writer):
                writer.send(None)
                writer.send(render_frame(replay.env))
                for _ in rendering_env.replay_actions(0, (action for _, action in env.get_move_history(0))):
                    writer.send(render_frame(replay.env))
                    on_step()
            try:
                imageio_ffmpeg.count_frames_and_secs(str(temporary_path))  # the writer ignores ffmpeg's exit status
            except RuntimeError as error:
                raise OSError(f"ffmpeg did not finish writing a video in {path.parent}. Is the disk full?") from error
    original = env.episodes[0]
    if replay.score != original.score or not np.array_equal(replay.frames, original.frames):
        path.unlink()
        print(f"muzero: no video, since {env.settings.id} does not repeat itself from a seed.", file=sys.stderr)


def render_frame(env: gymnasium.Env) -> np.ndarray:
    """Return the current frame of `env` as uint8 [height, width, 3], upscaled by a whole factor if it is small."""
    pixels = np.asarray(env.render())
    if pixels.dtype.kind == "f":  # MinAtar's values range from 0 to 1
        pixels = 255 * pixels
    scale = math.ceil(_MIN_FRAME_SIZE / max(pixels.shape))
    return pixels.astype(np.uint8).repeat(scale, 0).repeat(scale, 1)
