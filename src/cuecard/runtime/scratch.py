"""A private temporary directory for what is too long to send. It goes when the runtime closes."""

from pathlib import Path


class Scratch:
    def __init__(self) -> None:
        self._directory: Path | None = None
        self._count = 0

    def new_file(self, name: str) -> Path:
        import tempfile

        self._directory = self._directory or Path(tempfile.mkdtemp(prefix="cuecard-")).resolve()
        self._count += 1
        path = self._directory / f"{name}-{self._count}.txt"
        path.touch(0o600)
        return path

    def holds(self, path: Path) -> bool:
        return path.parent == self._directory

    def remove(self) -> None:
        if self._directory:
            import shutil

            shutil.rmtree(self._directory, ignore_errors=True)
            self._directory = None
