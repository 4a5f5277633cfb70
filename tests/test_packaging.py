"""Wheels are built from a copy of the sources, with symlinks and with the text files that Git on Windows writes."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from helpers import MUZERO_COMMAND, TINY_GO_OVERRIDES

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("has_symlinks", [True, False], ids=["symlinks", "text-files"])
@pytest.mark.slow
def test_wheel_is_complete_and_trains_outside_the_checkout(tmp_path, has_symlinks):
    source_directory, install_directory = tmp_path / "source", tmp_path / "site"
    for name in ("muzero", "envs", "configs"):
        shutil.copytree(
            ROOT / name, source_directory / name, ignore=shutil.ignore_patterns("__pycache__", "envs", "configs")
        )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source_directory)
    for name in ("envs", "configs"):
        link = source_directory / "muzero" / name
        if has_symlinks:
            link.symlink_to(f"../{name}")
        else:
            link.write_text(f"../{name}")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel"], cwd=source_directory, check=True)
    with zipfile.ZipFile(next(source_directory.glob("dist/*.whl"))) as wheel:
        wheel.extractall(install_directory)
    assert {path.name.split("-")[0] for path in install_directory.iterdir()} == {"muzero"}
    assert all(path.stat().st_size < 2e6 for path in install_directory.glob("muzero/weights/*"))
    assert (install_directory / "muzero/weights/go9-muzero.safetensors").exists()

    (tmp_path / "envs").mkdir()
    (tmp_path / "envs/__init__.py").write_text("raise ImportError('a package of the user')")
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(install_directory)}}
    module_path = subprocess.check_output(
        [sys.executable, "-c", "import muzero.envs as e; print(e.__file__)"], **options
    )
    assert module_path.decode().startswith(str(install_directory))
    if not has_symlinks:
        subprocess.run([*MUZERO_COMMAND, "train", "go5", *TINY_GO_OVERRIDES], check=True, **options)
        assert list(tmp_path.glob("runs/go5-*/model.safetensors"))


def test_user_module_is_not_shadowed_by_the_checkout(tmp_path):
    (tmp_path / "envs.py").write_text("OWNER = 'user'")
    script = "from muzero.imports import import_user_module; print(import_user_module('envs').OWNER)"
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(ROOT)}, "text": True}
    assert subprocess.check_output([sys.executable, "-P", "-c", script], **options) == "user\n"


def test_make_prints_install_advice_if_python_is_missing(tmp_path):
    for name in "Makefile", ".python-version", "pyproject.toml":
        shutil.copy(ROOT / name, tmp_path)
    process = subprocess.run(["make", "demo", "PYTHON=no-such-python"], cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode and "Install Python 3.14" in process.stderr
    assert not (tmp_path / ".venv").exists()


@pytest.mark.parametrize(("variables", "expected"), [({}, "100"), ({"OMP_WAIT_POLICY": "active"}, "None")])
def test_importing_muzero_limits_openmp_spinning_unless_the_user_has_chosen(variables, expected):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("OMP_", "GOMP_"))}
    script = "import os, muzero; print(os.environ.get('GOMP_SPINCOUNT'))"
    assert (
        subprocess.check_output([sys.executable, "-c", script], env=inherited | variables, text=True) == expected + "\n"
    )
