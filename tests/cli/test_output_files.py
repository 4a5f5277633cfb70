"""A write that fails leaves no partial output."""

from contextlib import closing, contextmanager

import pytest

from helpers import load_task, make_rng_keys
from muzero.arena.video import record_video
from muzero.cli import export, main
from muzero.cli.files import write_new_file
from muzero.envs import SINGLE_ENV

resource = pytest.importorskip("resource")
FILE_SIZE_LIMIT = 2**20


@contextmanager
def limit_file_size(byte_count):
    """Larger writes are truncated and fail, as on a full disk."""
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, previous_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)


def test_a_failed_export_leaves_nothing_and_can_be_repeated(tmp_path, monkeypatch, capsys):
    models = {"initial": b"fits", "recurrent": bytes(2 * FILE_SIZE_LIMIT)}
    monkeypatch.setattr(export, "export_onnx_models", lambda network, spec: models)
    command = ["export", "go9-muzero", "--out", str(tmp_path / "onnx")]
    with limit_file_size(FILE_SIZE_LIMIT):
        assert main(command) == 1
    assert f"cannot write {tmp_path / 'onnx'}" in capsys.readouterr().err and list(tmp_path.iterdir()) == []
    assert main(command) == 0
    assert {path.stem: path.read_bytes() for path in tmp_path.glob("*/*")} == models


def test_a_failed_write_of_a_new_file_leaves_nothing(tmp_path):
    with limit_file_size(FILE_SIZE_LIMIT), pytest.raises(OSError, match="too large"):
        write_new_file(tmp_path / "game.sgf", bytes(2 * FILE_SIZE_LIMIT))
    assert list(tmp_path.iterdir()) == []


def test_a_truncated_video_is_an_error_and_leaves_nothing(tmp_path):
    with closing(load_task("cartpole").env_config.make_vector_env(1)) as env:
        env.reset(SINGLE_ENV, make_rng_keys(1))
        complete_path = tmp_path / "complete.mp4"
        record_video(complete_path, env, lambda: None)
        with limit_file_size(complete_path.stat().st_size // 2), pytest.raises(OSError, match="ffmpeg"):
            record_video(tmp_path / "truncated.mp4", env, lambda: None)
    assert list(tmp_path.iterdir()) == [complete_path]
