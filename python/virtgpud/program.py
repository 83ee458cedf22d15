"""A program that a test has spawned in the guest."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

QUOTED_BYTES = 4000
"""How much of the end of a dead program's output an error quotes."""


class Program(subprocess.Popen[bytes]):
    """The `virtgpud exec` that stands for the program. Its output goes to the file `log`."""

    def __init__(
        self, name: str, line: Sequence[str | os.PathLike[str]], log: Path, folder: Path, env: Mapping[str, str]
    ) -> None:
        self.name = name
        self.log = log
        self._was_signalled = False
        with log.open("wb") as output:
            super().__init__(line, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output)

    def send_signal(self, sig: int) -> None:
        self._was_signalled = True
        super().send_signal(sig)

    def unexpected_death(self) -> str | None:
        """Describes its failure, once. An end that the test has asked for, or has seen, is none."""
        if self._was_signalled or self.returncode is not None:
            return None
        # Only the test's own `poll` or `wait` is to set `returncode` for a program that ends well.
        end = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        if end is None or end.si_status == 0:
            return None
        with self.log.open("rb") as log:
            log.seek(max(0, self.log.stat().st_size - QUOTED_BYTES))
            output = log.read().decode(errors="replace")
        return f"{self.name} exited with {self.wait()}:\n{output}"
