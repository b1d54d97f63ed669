"""Where notebooks are: the user's ./notebooks, else the copy that ships with the package."""

from collections.abc import Iterable
from pathlib import Path

from trace_lib.errors import InputError, check_choice
from trace_lib.files import PathLike, replacing

PACKAGE = Path(__file__).resolve().parents[1]


def packaged_folder() -> Path:
    """Inside the package when it came from a wheel, beside it in a checkout."""
    inside = PACKAGE / "notebooks"
    return inside if inside.is_dir() else PACKAGE.parent / "notebooks"


def notebooks_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*.ipynb") if path.is_file())


def default_folder() -> Path:
    return Path("notebooks") if notebooks_in(Path("notebooks")) else packaged_folder()


def find_notebook(name: PathLike, first: Iterable[Path] = ()) -> Path:
    """The notebook that a path or a bare name stands for. The folders `first` take precedence."""
    given = Path(name).expanduser()
    file = given if given.suffix.lower() == ".ipynb" else Path(f"{given}.ipynb")
    is_bare = str(name) == given.name
    folders = [*first, Path(), *([Path("notebooks"), packaged_folder()] if is_bare else [])]
    for folder in folders:
        if (folder / file).is_file():
            return folder / file
    if given.is_file():
        raise InputError(f"{name}: expected a notebook, whose name ends in .ipynb.")
    known = sorted({path.stem for folder in folders for path in notebooks_in(folder)})
    if is_bare and known:
        check_choice("notebook", file.stem, known)
    raise InputError(f"{name}: no such notebook. Check the path.")


def init_notebooks(folder: PathLike) -> list[Path]:
    """Copy the packaged notebooks and example sweep files to FOLDER/notebooks.

    A file that is already there is left as it is. Returns the files that were written.
    """
    source = packaged_folder()
    written = []
    for original in [*notebooks_in(source), *sorted(source.glob("sweeps/*.yaml"))]:
        copy = Path(folder).expanduser() / "notebooks" / original.relative_to(source)
        if not (copy.exists() or copy.is_symlink()):
            with replacing(copy) as temporary:
                temporary.write_bytes(original.read_bytes())
            written.append(copy)
    return written
