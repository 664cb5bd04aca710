"""The store's URL or path. Importing this module does not import SQLAlchemy."""

import errno
import os
import re
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from evalr_tracing._model.errors import ConfigError, require_extra

DEFAULT_STORE = ".evalr/evalr.db"
# No file can be created below this, so the store is unavailable and evaluation continues.
_DELETED_DIRECTORY = Path(os.devnull, "deleted working directory")
_INVALID_PATH_ERRNOS = (errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP)


@dataclass(frozen=True, repr=False)
class Location:
    url: str
    path: Path | None = None  # of a SQLite file

    @classmethod
    def parse(cls, setting: str | os.PathLike[str]) -> Location:
        """Parse a database URL, or the path of a SQLite file or of its directory."""
        scheme, is_url, rest = os.fspath(setting).strip().partition("://")
        dialect = scheme.lower().partition("+")[0]
        if is_url and dialect in ("postgres", "postgresql"):
            with require_extra("postgres"):
                import_module("psycopg")
            return cls(f"postgresql+psycopg://{rest}")
        if is_url and dialect != "sqlite":
            raise ConfigError(
                f"store: {scheme}:// is not supported. Use sqlite:///PATH or postgresql://HOST/NAME."
            )
        file = rest.removeprefix("/") if is_url else scheme
        if file in ("", ":memory:") or (is_url and not rest.startswith("/")):
            raise ConfigError("store: SQLite needs a file, as in sqlite:///.evalr/evalr.db.")
        path = Path(file).expanduser()
        try:
            path = path.absolute()  # so that a later `os.chdir` does not change the store
        except FileNotFoundError:
            path = _DELETED_DIRECTORY / path
        path = path / Path(DEFAULT_STORE).name if os.path.isdir(path) else path
        return cls(f"sqlite:///{path}", path)

    def __repr__(self) -> str:
        """The path, or the URL without credentials and query."""
        return str(self.path or re.sub(r"\+psycopg|(?<=//).*@|\?.*", "", self.url))

    def exists(self) -> bool:
        return self.path is None or os.path.exists(self.path)

    def validate_path(self) -> None:
        """Raise `ConfigError` for an invalid path. Permission errors may be transient, and pass."""
        path = self.path
        if path is None or path.match(DEFAULT_STORE) or path.is_relative_to(_DELETED_DIRECTORY):
            return
        try:
            path.stat()
        except (OSError, ValueError) as error:
            if isinstance(error, ValueError) or error.errno in _INVALID_PATH_ERRNOS:
                raise ConfigError(f"store: no file can be at {str(self.path)!r}. {error}") from None

    def get_inode(self) -> int | None:
        """Return the SQLite file's inode, which changes when the file is replaced."""
        try:
            return self.path.stat().st_ino if self.path else None
        except OSError:
            return None

    def create(self) -> None:
        """Create the file and its directory with owner-only permissions and a `.gitignore`."""
        if self.path is None or self.exists():
            return
        directory = self.path.parent
        if not directory.exists() or directory.name == Path(DEFAULT_STORE).parent.name:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            (directory / ".gitignore").write_text("*\n")
        self.path.touch(mode=0o600)
