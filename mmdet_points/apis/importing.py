"""Imports the modules in which a user registers backbones, heads and transforms."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import UserError

Imports = str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | None


def import_modules(names: Imports) -> None:
    """Imports each module or .py file once. A module may also lie in the current folder."""
    given = [names] if isinstance(names, str | os.PathLike) else names or ()
    for name in (os.fspath(module) for module in given):
        importlib.invalidate_caches()  # A notebook may have written the file a moment ago.
        try:
            with _searched(Path.cwd()):  # `python -m` searches it, and a console script does not.
                if name.endswith(".py"):
                    _import_file(Path(name).expanduser().resolve(strict=True))
                else:
                    importlib.import_module(name)
        except Exception as error:  # It is a program of the user's.
            raise UserError(
                f"{name} cannot be imported: {type(error).__name__}: {error}. `imports` takes the "
                "name of a module, or the path of a .py file."
            ) from error


def _import_file(path: Path) -> None:
    # Running it again would register its types twice, which mmengine refuses.
    files = (getattr(module, "__dict__", {}).get("__file__") for module in [*sys.modules.values()])
    if any(
        file and Path(file).name == path.name and Path(file).resolve() == path for file in files
    ):
        return
    # It gets the name that an import statement would use, so that one does not run it either.
    here = Path.cwd().resolve()
    parts = path.relative_to(here).with_suffix("").parts if path.is_relative_to(here) else ()
    name = ".".join(parts) or path.stem
    while name in sys.modules:
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        with _searched(path.parent):
            spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise


@contextmanager
def _searched(folder: Path) -> Iterator[None]:
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
