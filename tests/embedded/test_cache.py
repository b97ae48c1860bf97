"""Installing into the cache: once, whole or not at all, and where PostgreSQL can reach it."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from piecework.server.embedded.daemon import Progress
from piecework.server.embedded.installer import Cache, cache_directory
from piecework_schemas.errors import PieceworkError


def script(text):
    return lambda installation: installation.run("sh", "-c", text)


def test_two_installers_at_once_install_once(tmp_path):
    somebody_waits = threading.Event()
    installations = []

    def report(line):
        if line.startswith("Still waiting for another process"):
            somebody_waits.set()

    def install(installation):
        installations.append(installation)
        assert somebody_waits.wait(30)
        installation.staged.mkdir()

    cache = Cache(tmp_path, Progress(report, reminder_seconds=0))
    with ThreadPoolExecutor(2) as threads:
        found = list(threads.map(lambda _: cache.installed("tool", "Tool", install), range(2)))
    assert found == [tmp_path / "tool"] * 2
    assert len(installations) == 1


def test_what_an_interrupted_install_left_is_not_used(tmp_path):
    (tmp_path / "tool.partial/staged").mkdir(parents=True)
    (tmp_path / "tool.partial/staged/half").touch()
    install = script("mkdir -p staged && touch staged/whole")
    installed = Cache(tmp_path, Progress(print)).installed("tool", "Tool", install)
    assert [each.name for each in installed.iterdir()] == ["whole"]


def test_a_failed_install_says_why_and_leaves_nothing(tmp_path):
    install = script("mkdir staged; echo no route to host >&2; exit 1")
    with pytest.raises(PieceworkError, match="no route to host"):
        Cache(tmp_path, Progress(print)).installed("tool", "Tool", install)
    assert [each.name for each in tmp_path.iterdir()] == ["tool.lock"]


def test_a_slow_install_keeps_reporting(tmp_path):
    def finish_once_reminded(line):
        if line.startswith("Still installing Tool"):
            (tmp_path / "tool.partial/staged").mkdir(exist_ok=True)

    cache = Cache(tmp_path, Progress(finish_once_reminded, reminder_seconds=0))
    install = script("until [ -d staged ]; do sleep 0.01; done")
    assert cache.installed("tool", "Tool", install).is_dir()


def test_a_cache_that_cannot_be_written_names_the_way_out(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(PieceworkError, match="Set PIECEWORK_CACHE"):
        Cache(tmp_path / "file", Progress(print)).installed("tool", "Tool", script("true"))


def test_a_cache_too_deep_to_run_from_is_refused(tmp_path):
    with pytest.raises(PieceworkError, match="PIECEWORK_CACHE to a shorter one"):
        Cache(tmp_path / ("é" * 120), Progress(print)).installed("tool", "Tool", script("true"))


def test_an_ordinary_user_chooses_the_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    environment = {"XDG_CACHE_HOME": str(tmp_path)}
    assert cache_directory(environment, print) == tmp_path / "piecework"
    environment["PIECEWORK_CACHE"] = str(tmp_path / "chosen")
    assert cache_directory(environment, print) == tmp_path / "chosen"


def test_root_is_told_when_its_choice_is_out_of_reach(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    tmp_path.chmod(0o700)
    lines = []
    assert cache_directory({"PIECEWORK_CACHE": "/chosen"}, lines.append) == Path("/chosen")
    assert lines == []
    directory = cache_directory({"PIECEWORK_CACHE": str(tmp_path)}, lines.append)
    assert directory == Path("/var/cache/piecework")
    assert f"cannot reach {tmp_path}" in lines[0]
