"""The place of a folder that a command ships. It is replaced whole, or left as it was."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from benchbook._core.arguments import obstacle_to_writing
from benchbook._core.errors import BadInput
from benchbook._models.loaders.source import Source
from benchbook._process.cleanup import scratch


class Destination:
    """The user's output folder. Making one refuses at once a place that could not be taken."""

    def __init__(
        self,
        output: str | os.PathLike[str],
        source: Source,
        command: str,
        read_earlier: Callable[[Path], list[str]],
    ) -> None:
        """``read_earlier`` gives the names of the files that ``command`` wrote in a folder."""
        self._command = command
        self._read_earlier = read_earlier
        self.given = os.fspath(output)
        if not self.given:
            raise BadInput("the output folder's name is empty")
        self._path = Path(output).expanduser().resolve()
        if self._path.exists() and not self._path.is_dir():
            raise BadInput(f"{self.given} is a file; give the name of a folder to write")
        if self._path == Path.cwd().resolve() or os.path.ismount(self._path):
            raise BadInput(f"{self.given} cannot be replaced whole; name a folder within it")
        if any(map(self.holds, source.files())):
            raise BadInput(f"{self.given} holds the model itself; write to another folder")
        obstacle = obstacle_to_writing(self._path.with_name(f".{self._path.name}.partial"))
        if obstacle:
            raise BadInput(f"cannot write {self.given}: {obstacle}")
        self._files_of_earlier_run()

    def paths_of(self, *names: str) -> list[Path]:
        return [self._path / name for name in names]

    def holds(self, path: str | os.PathLike[str]) -> bool:
        return Path(path).resolve().is_relative_to(self._path)

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """A temporary place for the new folder, beside it since a rename cannot cross disks."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with scratch(self._path.parent) as folder:
            yield Path(folder, "new")

    def deliver(self, staged: Path) -> None:
        """Put the staged folder in place. Whatever the user has added to an earlier one stays."""
        self._copy_users_files(staged)
        # Outside the staging folder, which would take it along if this process were killed now.
        earlier = self._path.with_name(f"{self._path.name}.earlier-{os.urandom(4).hex()}")
        try:
            if self._path.exists():
                self._path.rename(earlier)
            staged.rename(self._path)
        finally:
            if earlier.exists() and not self._path.exists():
                earlier.rename(self._path)
            elif earlier.exists():
                earlier.rename(staged)  # It goes when the staging folder does.

    def _copy_users_files(self, staged: Path) -> None:
        if not self._path.exists():
            return
        ours = {*self._files_of_earlier_run(), "__pycache__"}
        for path in self._path.iterdir():
            if path.name in ours:
                continue
            copy = staged / path.name
            if os.path.lexists(copy):
                copy = staged / f"earlier-{path.name}"
            if path.is_dir() and not path.is_symlink():
                shutil.copytree(path, copy, symlinks=True)
            else:
                shutil.copy2(path, copy, follow_symlinks=False)

    def _files_of_earlier_run(self) -> list[str]:
        """What the command wrote there before. A folder with only other files is refused."""
        if not self._path.exists() or not any(self._path.iterdir()):
            return []
        try:
            return self._read_earlier(self._path)
        except (OSError, BadInput):
            raise BadInput(
                f"{self.given} is not empty, and {self._command} did not write it; "
                "name a new folder"
            ) from None
