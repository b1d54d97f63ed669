"""Table in, Axes out."""

import pkgutil
from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    for found in pkgutil.iter_modules(__path__):
        try:
            module = import_module(f"{__name__}.{found.name}")
        except (ImportError, SyntaxError):
            continue
        if name in getattr(module, "__all__", ()):
            return getattr(module, name)
    raise AttributeError(name)
