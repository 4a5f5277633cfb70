"""W&B: its real offline files, and a fake of its server."""

import json
import os
import shutil
import signal
import struct
from types import SimpleNamespace

import pytest
import wandb
from wandb.proto.wandb_internal_pb2 import Record

import muzero
from helpers import assert_same_state, call_at_step, read_metrics, run_cli_expecting_error, train_go
from muzero.build import runs
from muzero.cli import main
from muzero.runtime.run_directory import RunDirectory
from muzero.runtime.settings import WandbSettings
from muzero.runtime.tracking import log_report

LOGGED_STEPS = [4, 8, 12, 16, 20]


def read_records(path):
    """The file is a LevelDB log: blocks of 32 KiB, each holding fragments of records after 7-byte headers."""
    data = path.read_bytes()
    offset = 7
    payload = b""
    while offset + 7 <= len(data):
        bytes_left_in_block = -offset % 32768
        if bytes_left_in_block < 7:  # too few for a header, so they are padding
            offset += bytes_left_in_block
        _, length, fragment_type = struct.unpack_from("<IHB", data, offset)
        payload += data[offset + 7 : offset + 7 + length]
        offset += 7 + length
        if fragment_type in (1, 4):  # a whole record, or its last fragment
            yield Record.FromString(payload)
            payload = b""


def read_history(paths):
    """Return the run ids and the history rows in W&B's offline files."""
    run_ids, rows = set(), []
    for record in (record for path in sorted(paths) for record in read_records(path)):
        if record.HasField("run"):
            run_ids.add(record.run.run_id)
            assert "env" in {item.key for item in record.run.config.update}
        if record.HasField("history"):
            rows.append({item.key or item.nested_key[0]: json.loads(item.value_json) for item in record.history.item})
    return run_ids, rows


def test_offline_segments_are_one_run_and_sync_rebuilds_it(tmp_path, monkeypatch):
    def list_offline_files():
        return set(tmp_path.glob("wandb/offline-run-*/*.wandb"))

    monkeypatch.setenv("WANDB_MODE", "offline")
    call_at_step(monkeypatch, 8, lambda learner: os.kill(os.getpid(), signal.SIGTERM))
    run_directory, _ = train_go(tmp_path, "wandb.mode=offline")
    runs.resume_run(str(tmp_path))
    segment_files = list_offline_files()
    assert main(["sync", str(tmp_path)]) == 0
    wandb.teardown()
    run_ids, logged_rows = read_history(segment_files)
    synced_ids, synced_rows = read_history(list_offline_files() - segment_files)
    assert len(run_ids) == len(run_ids | synced_ids) == 1
    for rows in (logged_rows, synced_rows):
        assert [row["_step"] for row in rows] == LOGGED_STEPS
        assert [row["loss/total"] for row in rows] == [row["loss/total"] for row in read_metrics(run_directory)]
        assert rows[-1]["selfplay/sample_sgf"] == run_directory.get_sample_game_path(20).read_text()
        assert [row["_step"] for row in rows if "selfplay/boards" in row] == [12, 20]
    for paths in segment_files, list_offline_files() - segment_files:
        all_records = [record for path in paths for record in read_records(path)]
        (artifact,) = (record.artifact for record in all_records if record.HasField("artifact"))
        assert (artifact.name, artifact.type) == (f"model-{min(run_ids)}", "model")
        local_paths = [entry.local_path for entry in artifact.manifest.contents]
        assert local_paths == [str(run_directory.get_snapshot_path(20))]


@pytest.fixture
def server(monkeypatch):
    """A fake W&B server that records the steps of each run. `failure_point` is the call or the step that raises."""
    state = SimpleNamespace(runs={}, failure_point=None, calls=[])

    def raise_if_failing(name):
        if state.failure_point == name:
            raise ConnectionError("W&B is down")

    def fake_init(id, mode, resume, **options):
        assert (mode, resume) == ("online", "allow")
        state.calls.append(options)
        raise_if_failing("init")
        steps = state.runs.setdefault(id, [])
        return SimpleNamespace(
            step=max(steps, default=-1) + 1,
            log=lambda row, step, commit: raise_if_failing(step) or steps.append(step),
            finish=lambda: raise_if_failing("finish"),
            log_artifact=lambda artifact: None,
            define_metric=lambda *names, **options: None,
        )

    monkeypatch.delenv("WANDB_MODE", raising=False)
    monkeypatch.setattr(wandb, "init", fake_init)
    return state


@pytest.mark.parametrize("failure_point", ["init", 12, "finish"])
@pytest.mark.slow
def test_a_failure_never_stops_training_and_sync_uploads_the_missing_rows(
    tmp_path, capsys, finished_run, server, failure_point
):
    server.failure_point = failure_point
    assert_same_state(train_go(tmp_path, "wandb.mode=online").run_directory, finished_run)
    assert capsys.readouterr().err.count("W&B is down") == 1
    assert main(["sync", str(tmp_path)]) == 1
    server.failure_point = None
    assert [main(["sync", str(tmp_path)]) for _ in range(2)] == [0, 0]
    assert list(server.runs.values()) == [LOGGED_STEPS]


@pytest.mark.parametrize("sent_row_count", [1, 4])
@pytest.mark.slow
def test_after_a_kill_the_curve_has_no_gap_and_no_repeat(tmp_path, monkeypatch, server, sent_row_count):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        call_at_step(patch, 18, lambda learner: 1 / 0)
        train_go(tmp_path, "wandb.mode=online")
    (steps,) = server.runs.values()
    del steps[sent_row_count:]
    runs.resume_run(str(tmp_path))
    assert steps == [row["step"] for row in read_metrics(RunDirectory(tmp_path))] == LOGGED_STEPS


def test_wandb_variables_override_defaults_but_not_keys_and_are_stored(tmp_path, monkeypatch, capsys, server):
    with monkeypatch.context() as patch:
        for name, value in {"MODE": "online", "PROJECT": "theirs", "NAME": "theirs"}.items():
            patch.setenv(f"WANDB_{name}", value)
        train_go(tmp_path, "wandb.mode=null", "wandb.name=mine", "train.steps=4")
    runs.resume_run(str(tmp_path), ["train.steps=8", "wandb.mode=online"])
    assert [(call["project"], call["name"]) for call in server.calls] == [("theirs", "mine")] * 2
    assert server.calls[0]["settings"].finish_timeout_raises
    capsys.readouterr()
    monkeypatch.setenv("WANDB_MODE", "disabled")
    assert "disabled" in run_cli_expecting_error(capsys, "sync", str(tmp_path))
    assert len(server.calls) == 2
    assert main(["sync", str(tmp_path), "wandb.mode=online"]) == 0
    assert len(server.calls) == 3


def test_a_sweeps_project_is_stored(tmp_path, monkeypatch, server):
    with monkeypatch.context() as patch:
        for name, value in {"SWEEP_ID": "s", "RUN_ID": "abc", "PROJECT": "swept"}.items():
            patch.setenv(f"WANDB_{name}", value)
        train_go(tmp_path, "wandb.mode=online", "wandb.project=ignored", "train.steps=4")
    runs.resume_run(str(tmp_path), ["train.steps=8"])
    assert (server.runs, {call["project"] for call in server.calls}) == ({"abc": [4, 8]}, {"swept"})


def test_an_artifacts_name_is_an_agent(finished_run, tmp_path, monkeypatch, capsys):
    def download(root):
        root.mkdir(parents=True, exist_ok=True)
        shutil.copy(finished_run.model_path, root)
        return str(root)

    def get_artifact(name, type):
        if (name, type) != ("lab/go/model-abc:latest", "model"):
            raise wandb.CommError("artifact not found")
        return SimpleNamespace(digest="0f", download=download)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(wandb, "Api", lambda: SimpleNamespace(artifact=get_artifact))
    assert muzero.load("wandb:lab/go/model-abc:latest").settings == muzero.load(finished_run.path).settings
    assert "from W&B: artifact not found" in run_cli_expecting_error(capsys, "match", "wandb:lab/go/other:v0", "random")


def test_a_study_logs_its_tables_and_figures_in_its_group(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_DATA_DIR", str(tmp_path / "data"))
    (tmp_path / "strength.svg").write_text("<svg/>")
    rows = [{"arm": "a", "low": None}, {"arm": "b", "low": 1.5}]
    log_report(WandbSettings("offline", group="study"), tmp_path, {"arms": rows, "probes": []})
    wandb.teardown()
    (file,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    run_records = [record.run for record in read_records(file) if record.HasField("run")]
    assert {(run.run_group, run.display_name) for run in run_records} == {("study", "study-report")}
    (table,), (figure,) = (list(file.parent.glob(f"files/media/**/{name}*")) for name in ("arms", "strength"))
    assert json.loads(table.read_text())["data"] == [["a", None], ["b", 1.5]] and "<svg/>" in figure.read_text()
