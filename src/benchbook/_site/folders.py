"""A site's folder, and the hidden one beside it that lets a later build run just one study."""

import os
import shutil
from pathlib import Path

from benchbook._core import files
from benchbook._core.arguments import obstacle_to_writing, require_writable
from benchbook._core.errors import BadInput


class Folders:
    """Only what is to be published goes into the site. ``given_name`` is the user's name for it."""

    def __init__(self, site: Path, given_name: str) -> None:
        self.site = site
        self.hidden = site.parent / f".{site.name}.benchbook"
        #: The mirror of the user's folder, in which the studies run.
        self.scripts = self.hidden / "scripts"
        #: The Sphinx project of this build, and that of the last build that succeeded.
        self.project = self.hidden / "source"
        self.last_project = self.hidden / "kept"
        self.doctrees = self.hidden / "doctrees"
        #: This build's pages, until all of them are written.
        self.new_pages = self.hidden / "new"

        self._given_name = given_name
        # Both files hold the id of the last build, to show that the two folders belong together.
        self._id_in_site = site / "_static" / "benchbook-build.txt"
        self._id_in_hidden = self.hidden / "build.txt"

    @property
    def has_pages(self) -> bool:
        return (self.site / "index.html").exists()

    def prepare(self, keeps_pages: bool) -> None:
        """Refuse a build that would overwrite or lose something, and make the hidden folder."""
        require_writable(self.site / "index.html")
        obstacle = obstacle_to_writing(self._id_in_hidden)
        if obstacle:
            raise BadInput(
                f"the build keeps its files beside the site, but {obstacle}; name a subfolder, "
                f"such as {os.path.join(self._given_name, 'html')}"
            )
        self._move_out_of_released_site()
        has_files = self.site.exists() and any(self.site.iterdir())
        if has_files and not self._id_in_site.exists():
            raise BadInput(
                f"{self._given_name} holds other files; name a new or empty folder, or an earlier "
                "site"
            )
        if keeps_pages and self.has_pages and not self._belong_together():
            raise BadInput(
                f"--only would lose the other pages of {self._given_name}, because the folder "
                f"{self.hidden.name} from its last build is not beside it; bring that folder "
                "along, or build the whole site"
            )
        files.replace(self.hidden / ".gitignore", b"*\n")

    def publish(self) -> None:
        """Replace what the last build wrote, and keep whatever else has been put in the site."""
        _remove_folder(self.last_project)
        self.project.rename(self.last_project)
        (self.new_pages / ".buildinfo").unlink()
        self.site.mkdir(exist_ok=True)
        for path in self.new_pages.iterdir():
            published = self.site / path.name
            _remove_folder(published)
            shutil.move(path, published)
        self.new_pages.rmdir()
        self._write_new_id()

    def _move_out_of_released_site(self) -> None:
        """The first releases kept the hidden folder within the site, with what studies wrote."""
        within_site = self.site / ".benchbook"
        if not within_site.exists():
            return
        try:
            within_site.rename(self.hidden)
        except OSError as error:  # It is never copied to another disk, which may not last.
            raise BadInput(
                f"cannot move {within_site} to {self.hidden} ({error.strerror}); it must not be "
                "published, so name a new folder for the site"
            ) from None
        self._write_new_id()

    def _belong_together(self) -> bool:
        if not self._id_in_hidden.exists():
            return False
        return self._id_in_hidden.read_bytes() == self._id_in_site.read_bytes()

    def _write_new_id(self) -> None:
        build_id = os.urandom(8).hex().encode()
        files.replace(self._id_in_site, build_id)
        files.replace(self._id_in_hidden, build_id)


def _remove_folder(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
