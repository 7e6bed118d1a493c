"""Where a user's kernels and experiments live, and what git knows about that place."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

BUILT_IN_KERNELS = (Path(__file__).parent / "kernels").resolve()


@dataclass(frozen=True)
class Workspace:
    root: Path

    @classmethod
    def find(cls) -> "Workspace":
        """The nearest folder upward that has kernels/ or experiments/, else the current one."""
        here = Path.cwd()
        for folder in (here, *here.parents):
            is_klab_itself = folder == Path(__file__).resolve().parent
            if not is_klab_itself and ((folder / "kernels").is_dir() or (folder / "experiments").is_dir()):
                return cls(folder)
        return cls(here)

    @property
    def experiments(self) -> Path:
        return self.root / "experiments"

    @property
    def kernel_roots(self) -> list[Path]:
        """The folders that hold kernels. The workspace's comes first, so its files win."""
        own = (self.root / "kernels").resolve()
        return [own, BUILT_IN_KERNELS] if own.is_dir() and own != BUILT_IN_KERNELS else [BUILT_IN_KERNELS]

    def without_machine_paths(self, text: str) -> str:
        """`text` with paths made relative, so that a record names neither a machine nor its user."""
        for folder, short in (
            (self.root, ""),
            (BUILT_IN_KERNELS, "kernels/"),
            (Path(__file__).resolve().parent, "klab/"),
            (Path.home(), "~/"),
        ):
            if folder != folder.parent:
                text = text.replace(f"{folder}/", short)
        return text


def git(folder: Path, *arguments: str) -> bytes | None:
    """What a git command prints, or None when it fails or there is no git."""
    try:
        done = subprocess.run(["git", "-C", str(folder), *arguments], capture_output=True, check=False)
    except OSError:
        return None
    return done.stdout if done.returncode == 0 else None
