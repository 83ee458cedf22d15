"""The pytest plugin: the `guest` fixture, with one boot for each desktop."""

import hashlib
import os
import re
import shlex
from collections.abc import Generator, Iterator
from contextlib import suppress
from pathlib import Path

import pytest

from .guest import DEFAULT_TOLERANCE, Error, Guest

DESKTOPS = ("wayland", "x11", "none")
GUEST = pytest.StashKey[Guest]()
BOOT = pytest.StashKey["Boot"]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("virtgpud_options", "options for `virtgpud start`, such as --package")
    parser.addini("virtgpud_desktops", "each test runs on each of these: wayland, x11 or none", default="wayland")
    parser.addini("virtgpud_timeout", "seconds that a wait takes at most", default="60")
    parser.addini("virtgpud_tolerance", "by how much, of 255, a colour may differ", default=str(DEFAULT_TOLERANCE))
    parser.addini("virtgpud_clean", "every test gets a clean guest", type="bool", default=False)
    parser.addini("virtgpud_failures", "the folder for the evidence of failures", default="virtgpud-failures")
    parser.addoption("--update-golden", action="store_true", help="write virtgpud's golden pictures, and compare none")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "virtgpud_clean: the test gets a guest as it was at its start")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "virtgpud_boot" not in metafunc.fixturenames:
        return
    desktops = metafunc.config.getini("virtgpud_desktops").lower().replace(",", " ").split()
    if not desktops or not set(desktops) <= set(DESKTOPS):
        raise pytest.UsageError(f"virtgpud_desktops takes some of {', '.join(DESKTOPS)}, and not {desktops}")
    # pytest then runs all the tests of one desktop before it boots the next.
    metafunc.parametrize("virtgpud_boot", desktops, indirect=True, scope="session")


class Boot:
    """The guest of one desktop. It boots again only if a test has brought it down, or has cost it its GPU."""

    def __init__(self, config: pytest.Config, desktop: str) -> None:
        self.config = config
        self.desktop = desktop
        self.guest: Guest | None = None
        self.has_lost_gpu = False
        """A test has failed for that already."""

    def running(self, *, is_clean: bool) -> Guest:
        if self.guest is None or self.has_lost_gpu or not self.guest.is_running():
            self.stop()
            options = shlex.split(self.config.getini("virtgpud_options"))
            if self.desktop != "none":
                options.insert(0, f"--desktop={self.desktop}")
            # Under xdist, each worker has a guest of its own.
            name = "-".join(filter(None, [self.desktop, os.environ.get("PYTEST_XDIST_WORKER")]))
            options.insert(0, f"--failure-dir={_failures(self.config) / name}")
            self.guest = Guest(options, folder=self.config.rootpath)
        elif is_clean:
            self.guest.reset()
        return self.guest

    def check_gpu(self) -> None:
        """Fails the current test if the GPU was lost, unless that has failed one already."""
        __tracebackhide__ = True
        if self.guest is None or self.has_lost_gpu or not self.guest.is_running():
            return
        if problem := self.guest.gpu_problem():
            self.has_lost_gpu = True
            raise Error(problem)

    def stop(self) -> None:
        guest, self.guest = self.guest, None
        has_lost_gpu, self.has_lost_gpu = self.has_lost_gpu, False
        if guest is not None and has_lost_gpu:
            # Stopping would report the same loss again.
            with suppress(Error):
                guest.stop()
        elif guest is not None:
            guest.stop()


def _failures(config: pytest.Config) -> Path:
    return config.rootpath / str(config.getini("virtgpud_failures"))


def _tolerance(config: pytest.Config) -> int:
    text = str(config.getini("virtgpud_tolerance")).strip()
    if not text.isdecimal() or int(text) > 255:
        raise pytest.UsageError(f"virtgpud_tolerance takes a number from 0 to 255, and not {text!r}")
    return int(text)


def _folder_name(test: str) -> str:
    """A test's name in safe letters, with a hash that keeps similar ones apart."""
    plain = re.sub(r"[^A-Za-z0-9_]+", "-", test.rpartition("::")[2]).strip("-")
    return f"{plain[:100]}-{hashlib.sha256(test.encode()).hexdigest()[:6]}"


@pytest.fixture(scope="session")
def virtgpud_boot(request: pytest.FixtureRequest) -> Iterator[Boot]:
    boot = Boot(request.config, request.param)
    yield boot
    boot.stop()


@pytest.fixture
def guest(request: pytest.FixtureRequest, virtgpud_boot: Boot) -> Iterator[Guest]:
    """A running guest. After the test, what it has spawned is ended, and what it holds is released."""
    is_clean = request.config.getini("virtgpud_clean") or request.node.get_closest_marker("virtgpud_clean") is not None
    guest = request.node.stash[GUEST] = virtgpud_boot.running(is_clean=is_clean)
    request.node.stash[BOOT] = virtgpud_boot
    guest.timeout = float(request.config.getini("virtgpud_timeout"))
    guest.tolerance = _tolerance(request.config)
    guest.golden_folder = request.path.parent / "golden"
    guest.golden_suffix = f"-{virtgpud_boot.desktop}"
    guest.updates_golden = request.config.getoption("update_golden")
    guest.failure_folder = _failures(request.config) / _folder_name(request.node.nodeid)
    guest.remove_evidence()
    yield guest
    guest.end_programs()
    if guest.is_running():
        guest.call("release")
    virtgpud_boot.check_gpu()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    __tracebackhide__ = True
    try:
        yield
    finally:
        if boot := item.stash.get(BOOT, None):
            boot.check_gpu()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    guest = item.stash.get(GUEST, None)
    if guest is not None and report.failed and report.when != "teardown":
        try:
            guest.keep_evidence()
            kept = "\n".join(map(str, sorted(guest.failure_folder.iterdir())))
        except (Error, OSError) as problem:
            kept = f"nothing: {problem}"
        report.sections.append(("Kept by virtgpud", kept))
    return report
