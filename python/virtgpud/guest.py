"""A running guest, worked through the `virtgpud` program."""

import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple, Self

from .program import Program

Word = str | os.PathLike[str]
Button = Literal["left", "middle", "right", "back", "forward"]
Region = tuple[int, int, int, int]
"""X, Y, width and height."""
Target = str | Path | tuple[int, int]
"""A text on the screen, a PNG of a part of it, or a pixel."""

NOT_THERE = " is not on the screen"
DEFAULT_TOLERANCE = 2
"""A compositor may round a blend one way in one run, and the other way in the next."""
PROGRAM_POLL = 0.05
"""How often, in seconds, a wait looks whether a spawned program has died."""


class Point(NamedTuple):
    x: int
    y: int


class Error(Exception):
    """virtgpud could not do what was asked, or a command in the guest failed."""


class ScreenMismatch(Error, AssertionError):
    """The screen did not show what was expected, in the time that it had."""


def _flags(**values: object) -> list[str]:
    """Flags for the values that are given. A tuple is joined by commas."""
    flags = []
    for name, value in values.items():
        flag = "--" + name.replace("_", "-")
        if value is True:
            flags.append(flag)
        elif value is not None and value is not False:
            flags.append(f"{flag}={','.join(map(str, value)) if isinstance(value, tuple) else value}")
    return flags


def _output_of(done: subprocess.CompletedProcess[str]) -> str:
    """What a subcommand has printed. It raises if that has failed."""
    __tracebackhide__ = True
    if done.returncode != 0:
        complaint = done.stderr.strip()
        raise ScreenMismatch(complaint) if "virtgpud: timed out after" in complaint else Error(complaint)
    return done.stdout


def _variables(env: Mapping[str, str] | None) -> list[str]:
    return [f"--env={name}={value}" for name, value in (env or {}).items()]


class Guest:
    """Boots a guest with the options of `virtgpud start`. Leaving a `with` block stops it."""

    def __init__(self, options: Sequence[str] = (), *, folder: Path | None = None, program: str = "virtgpud") -> None:
        self._private = tempfile.TemporaryDirectory(prefix="virtgpud-python-")
        self._programs: list[Program] = []
        self.program = program
        self.folder = (folder or Path.cwd()).absolute()
        """The folder that the guest shares, and in which its commands start."""
        self.control = Path(self._private.name, "control.sock")
        self.timeout = 60.0
        """Seconds that a wait takes at most, unless it is given its own."""
        self.tolerance = DEFAULT_TOLERANCE
        """By how much, of 255, a colour may differ from a picture's, unless a call is given its own."""
        self.golden_folder = self.folder / "golden"
        self.golden_suffix = ""
        self.updates_golden = False
        self.failure_folder = self.folder / "virtgpud-failures"
        try:
            self.call("start", "--quiet", *_flags(stop_with=os.getpid()), *options)
        except BaseException:
            self._private.cleanup()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        try:
            if self.is_running():
                self.call("stop")
        finally:
            self.end_programs()
            self._private.cleanup()

    def reset(self) -> None:
        """Makes the guest again as it was at its start. Only the shared folders keep what has changed."""
        __tracebackhide__ = True
        self.call("reset")
        self.end_programs()

    def is_running(self) -> bool:
        return self._try("status").returncode == 0

    def gpu_problem(self) -> str | None:
        """Why this guest's pictures can no longer be believed, if they cannot.

        A renderer that is busy is given `timeout` to make progress.
        """
        deadline, stalled_before = time.monotonic() + self.timeout, 0.0
        while True:
            status = json.loads(self.call("status", "--json"))
            if status["device"]["gpu_resets"] > 0:
                return (
                    f"the GPU was reset, as the renderer {status['processes']['renderer']['last_failure'] or 'failed'}"
                )
            stalled = status["device"]["stalled_seconds"]
            if stalled == 0 or stalled < stalled_before:
                return None
            if time.monotonic() >= deadline:
                return "the renderer is stuck"
            stalled_before = stalled
            time.sleep(0.05)

    def call(self, verb: str, *arguments: Word, input: str = "") -> str:
        """Runs any subcommand of virtgpud on this guest, with `input` as its stdin, and returns what it prints."""
        __tracebackhide__ = True
        return _output_of(self._try(verb, *arguments, input=input))

    def _environment(self) -> dict[str, str]:
        return {**os.environ, "VIRTGPUD_CONTROL": str(self.control)}

    def _try(
        self, verb: str, *arguments: Word, input: str = "", watches_programs: bool = False
    ) -> subprocess.CompletedProcess[str]:
        """With `watches_programs`, it gives up as soon as a spawned program has died."""
        __tracebackhide__ = True
        line = [self.program, verb, *arguments]
        try:
            process = subprocess.Popen(
                line,
                cwd=self.folder,
                env=self._environment(),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                encoding="utf-8",
                errors="replace",
            )
        except OSError as cause:
            raise Error(f"cannot run {self.program}: {cause}") from None
        with process:
            try:
                output = self._watch_programs_during(process) if watches_programs else process.communicate(input)
            finally:
                process.kill()
        return subprocess.CompletedProcess(line, process.returncode, *output)

    def _watch_programs_during(self, process: subprocess.Popen[str]) -> tuple[str, str]:
        __tracebackhide__ = True
        while True:
            for program in self._programs:
                if death := program.unexpected_death():
                    raise Error(death)
            with suppress(subprocess.TimeoutExpired):
                return process.communicate(timeout=PROGRAM_POLL)

    # Commands

    def run(
        self,
        *command: Word,
        input: str | None = None,
        env: Mapping[str, str] | None = None,
        root: bool = False,
        check: bool = True,
        timeout: float | None = None,
    ) -> subprocess.CompletedProcess[str]:
        """Runs a command to its end. Without `input`, its stdin is open and silent."""
        __tracebackhide__ = True
        flags = _flags(no_stdin=input is None, root=root, timeout=timeout) + _variables(env)
        done = self._try("exec", *flags, "--", *command, input=input or "")
        if check and done.returncode != 0:
            raise Error(f"{os.fspath(command[0])} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
        return done

    def spawn(self, *command: Word, env: Mapping[str, str] | None = None) -> subprocess.Popen[bytes]:
        """Starts a program, which runs until `end_programs`. The result has its status, and passes signals on."""
        name = Path(command[0]).name
        log = Path(self._private.name, f"{len(self._programs) + 1}-{name}.log")
        line = [self.program, "exec", "--no-stdin", *_variables(env), "--", *command]
        self._programs.append(Program(name, line, log, self.folder, self._environment()))
        return self._programs[-1]

    def end_programs(self) -> None:
        for process in self._programs:
            process.terminate()
        for process in self._programs:
            try:
                process.wait(15)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
        self._programs.clear()

    # The screen

    def screenshot(self, path: Path, *, head: int = 0, cursor: bool = False) -> None:
        self.call("screenshot", *_flags(head=head, cursor=cursor), "--", path.absolute())

    def find(
        self, target: str | Path, *, region: Region | None = None, tolerance: int | None = None, head: int = 0
    ) -> Point | None:
        """Looks once for a text or a picture, and gives its centre."""
        done = self._try("find", *self._sought(target, tolerance), *_flags(region=region, head=head))
        if done.returncode == 0:
            return Point(*map(int, done.stdout.split()))
        if NOT_THERE in done.stderr:
            return None
        raise Error(done.stderr.strip())

    def wait_for(
        self,
        target: Target,
        *,
        region: Region | None = None,
        tolerance: int | None = None,
        head: int = 0,
        timeout: float | None = None,
        unique: bool = False,
    ) -> Point:
        """Waits for a text or a picture, and gives its centre. With `unique`, a text in two places is an error."""
        __tracebackhide__ = True
        if isinstance(target, tuple):
            return Point(*target)
        flags = _flags(region=region, head=head, unique=unique and isinstance(target, str))
        expected = None if isinstance(target, str) else target
        found = self._wait("wait", timeout, *self._sought(target, tolerance), *flags, expected=expected)
        return Point(*map(int, found.split()))

    def _sought(self, target: str | Path, tolerance: int | None) -> list[str]:
        if isinstance(target, str):
            return _flags(text=target)
        return _flags(image=target, tolerance=self._tolerance(tolerance))

    def _tolerance(self, own: int | None) -> int:
        return self.tolerance if own is None else own

    def wait_until_stable(self, seconds: float = 1, *, head: int = 0, timeout: float | None = None) -> None:
        __tracebackhide__ = True
        self._wait("wait", timeout, *_flags(stable=seconds, head=head))

    def assert_screen(
        self,
        name: str,
        *,
        region: Region | None = None,
        tolerance: int | None = None,
        max_pixels: int = 0,
        head: int = 0,
        timeout: float | None = None,
    ) -> None:
        """Waits until the screen matches the golden picture `name`, or writes that if `updates_golden`."""
        __tracebackhide__ = True
        golden = self.golden_folder / f"{name}{self.golden_suffix}.png"
        if not self.updates_golden and not golden.exists():
            raise ScreenMismatch(f"there is no {golden}; pytest --update-golden writes it")
        flags = _flags(region=region, tolerance=self._tolerance(tolerance), max_pixels=max_pixels, head=head)
        self._wait(golden.stem, timeout, *_flags(match=golden, update=self.updates_golden), *flags, expected=golden)

    def _wait(self, name: str, timeout: float | None, *flags: str, expected: Path | None = None) -> str:
        """After a mismatch it keeps the pictures, under `name`: the screen, the differences and the `expected` one."""
        __tracebackhide__ = True
        pictures = {kind: Path(self._private.name, f"{kind}.png") for kind in ("actual", "diff")}
        flags += (*_flags(timeout=self.timeout if timeout is None else timeout, **pictures),)
        try:
            return _output_of(self._try("wait", *flags, watches_programs=True))
        except ScreenMismatch as mismatch:
            if expected is not None:
                self._keep_expected(f"{name}.expected.png", self.folder / expected)
            for kind, picture in pictures.items():
                if picture.exists():
                    self._keep(f"{name}.{kind}.png", picture.read_bytes())
                    picture.unlink()
            reason = str(mismatch).splitlines()[-1].removeprefix("virtgpud: ")
            raise ScreenMismatch(f"{reason}; see {self.failure_folder}") from None

    def resize(self, width: int, height: int, *, head: int = 0) -> None:
        self.call("resize", *_flags(head=head, timeout=self.timeout), f"{width}x{height}")

    def plug(self, head: int, size: tuple[int, int] | None = None) -> None:
        mode = ["{}x{}".format(*size)] if size else []
        self.call("plug", *_flags(head=head, wait=True, timeout=self.timeout), *mode)

    def unplug(self, head: int) -> None:
        self.call("unplug", *_flags(head=head, wait=True, timeout=self.timeout))

    # Input. A text or a picture is waited for.

    def click(self, target: Target, *, button: Button = "left", count: int = 1, head: int = 0) -> None:
        __tracebackhide__ = True
        self.call("click", *_flags(button=button, count=count, head=head), *self._pixel(target, head))

    def move(self, target: Target, *, head: int = 0) -> None:
        __tracebackhide__ = True
        self.call("move", *_flags(head=head), *self._pixel(target, head))

    def drag(
        self, start: Target, end: Target, *, button: Button = "left", seconds: float | None = None, head: int = 0
    ) -> None:
        __tracebackhide__ = True
        flags = _flags(button=button, duration=seconds, head=head)
        self.call("drag", *flags, *self._pixel(start, head), *self._pixel(end, head))

    def scroll(self, direction: Literal["up", "down", "left", "right"], count: int = 1) -> None:
        """Turns the wheel where the pointer is."""
        self.call("scroll", direction, str(count))

    def _pixel(self, target: Target, head: int) -> list[str]:
        __tracebackhide__ = True
        return [str(number) for number in self.wait_for(target, head=head, unique=True)]

    def key(self, *chords: str) -> None:
        self.call("key", "--", *chords)

    def type(self, text: str) -> None:
        self.call("type", "--", text)

    @contextmanager
    def hold(self, *keys: str, button: Button | None = None) -> Iterator[None]:
        """Keeps keys and a button down for the length of a `with` block."""
        held = [*_flags(button=button), "--", *keys]
        self.call("hold", *held)
        try:
            yield
        finally:
            self.call("release", *held)

    # Failures

    def keep_evidence(self) -> None:
        """Saves the screen, the guest's log and each spawned program's output in `failure_folder`."""
        screen = Path(self._private.name, "screen.png")
        screen.unlink(missing_ok=True)
        # It fails on a stale picture, but saves that too.
        self._try("screenshot", "--cursor", "--", screen)
        if screen.exists():
            self._keep(screen.name, screen.read_bytes())
        self._keep("console.log", self._try("log").stdout.encode())
        for program in self._programs:
            self._keep(program.log.name, program.log.read_bytes())

    def remove_evidence(self) -> None:
        """Removes `failure_folder`."""
        with suppress(OSError, Error), self._open_folder(self.failure_folder.parent, make=False) as parent:
            shutil.rmtree(self.failure_folder.name, dir_fd=parent)

    def _keep_expected(self, name: str, picture: Path) -> None:
        """Copies a picture, unless the guest may have led its path to another file of the host."""
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with (
            suppress(OSError, Error),
            self._open_folder(picture.parent, make=False) as folder,
            open(os.open(picture.name, flags, dir_fd=folder), "rb") as file,
        ):
            self._keep(name, file.read() or b"")

    def _keep(self, name: str, contents: bytes) -> None:
        with self._open_folder(self.failure_folder, make=True) as folder:
            # The guest may have left a link there.
            with suppress(FileNotFoundError):
                os.unlink(name, dir_fd=folder)
            with open(name, "xb", opener=lambda path, flags: os.open(path, flags, 0o666, dir_fd=folder)) as file:
                file.write(contents)

    @contextmanager
    def _open_folder(self, path: Path, *, make: bool) -> Iterator[int]:
        """A descriptor of a folder. No link is followed within the shared folder, where the guest can make one."""
        path = Path(os.path.abspath(path))
        shared = Path(os.path.abspath(self.folder))
        start = shared if path.is_relative_to(shared) else path
        if make:
            start.mkdir(parents=True, exist_ok=True)
        folder = os.open(start, os.O_DIRECTORY)
        try:
            for name in path.relative_to(start).parts:
                if make:
                    with suppress(FileExistsError):
                        os.mkdir(name, dir_fd=folder)
                try:
                    inner = os.open(name, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
                except NotADirectoryError:
                    raise Error(f"cannot write in {path}: {name} is a link or a file") from None
                os.close(folder)
                folder = inner
            yield folder
        finally:
            os.close(folder)
