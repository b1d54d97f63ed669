"""The package as it is imported, built and installed."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
HEAVY = {"duckdb", "matplotlib", "numba", "numpy", "pandas", "papermill", "pyarrow"}


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done


def imported_by(code):
    return set(python("-c", f"import sys\n{code}\nprint(*sys.modules)").stdout.split())


def test_help_imports_nothing_heavy():
    code = "from trace_lib.cli import main; main(['--help'], standalone_mode=False)"
    loaded = imported_by(code)
    assert "trace_lib.cli.simulate" in loaded
    assert not loaded & HEAVY


def test_computation_never_imports_matplotlib():
    code = "from trace_lib import ingest; from trace_lib.sim.learning import train"
    for package in ("borg", "moldable", "sim"):
        code += f"; from trace_lib.{package} import *"
    assert "matplotlib" not in imported_by(code)


def test_the_lock_file_and_the_conda_environment_cover_every_dependency():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pins = [Requirement(line) for line in (ROOT / "requirements.lock").read_text().splitlines()]
    locked = {pin.name: next(iter(pin.specifier)).version for pin in pins}
    *entries, pip = yaml.safe_load((ROOT / "environment.yml").read_text())["dependencies"]
    conda = {
        re.sub(r"^python-|-base$|-core$", "", Requirement(entry).name).replace("_", "-")
        for entry in entries + pip["pip"][:-1]
    }
    for needed in map(
        Requirement, project["dependencies"] + project["optional-dependencies"]["test"]
    ):
        assert locked[needed.name] in needed.specifier
        assert needed.name in conda


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_installed_outside_the_checkout(tmp_path, route):
    source, site, work = tmp_path / "source", tmp_path / "site", tmp_path / "work"
    for folder in ("trace_lib", "notebooks"):
        shutil.copytree(
            ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    (source / "notebooks/.ipynb_checkpoints").mkdir(exist_ok=True)
    shutil.copy(ROOT / "notebooks/tour.ipynb", source / "notebooks/.ipynb_checkpoints")
    offline = ["-q", "--no-deps", "--no-index", "--no-build-isolation"]
    if route == "wheel":
        python("-m", "pip", "wheel", *offline, "-w", tmp_path, source)
        package = next(tmp_path.glob("*.whl"))
    else:
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
        for command in (["init", "-q"], ["add", "."], ["commit", "-q", "--no-gpg-sign", "-m", "x"]):
            subprocess.run([*git, *command], cwd=source, check=True)
        package = f"git+{source.as_uri()}"
    python("-m", "pip", "install", *offline, "--no-compile", "--target", site, package)
    installed = set(site.rglob("*"))
    assert not list(site.rglob(".ipynb_checkpoints"))

    work.mkdir()
    env = os.environ | {"PYTHONPATH": str(site), "PYTHONDONTWRITEBYTECODE": "1"}
    python(site / "bin/trace-lib", "figures", "machine_locality", cwd=work, env=env)
    assert (work / "figures/machine_locality/locality.pdf").exists()
    python(site / "bin/trace-lib", "init", "mine", cwd=work, env=env)
    copied = {path.name for path in (work / "mine").rglob("*.*")}
    assert copied >= {"tour.ipynb", "trace-lib.toml", "paper.tex", "README.md"}
    assert set(site.rglob("*")) == installed
