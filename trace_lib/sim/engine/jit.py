"""What the engine needs of Numba: a cache, its state by reference, and a call back into Python."""

import contextlib
import copy
import ctypes
import functools
import hashlib
import inspect
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar, cast
from unittest import mock

import numba
from filelock import FileLock
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils, codegen, compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.typing.templates import AttributeTemplate
from numba.cpython import slicing

from trace_lib.display import say
from trace_lib.files import cache_folder

Function = TypeVar("Function", bound=Callable[..., Any])
Callback = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)

# Without reference counts an array costs nothing to pass, and none can be allocated.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_CODE = "*/*.nb[ci]"


class _HelperCompiler(compiler.Compiler):  # type: ignore[misc]
    """It leaves optimising and machine code to the entry point, which saves two thirds of the time.

    Numba would do both for each function, and each time again for all that it calls.
    """

    def define_pipelines(self) -> Any:
        generator = copy.copy(self.state.targetctx.codegen())
        generator.set_env = lambda *_: None
        library = self.state.library = codegen.JITCodeLibrary(generator, "helper")
        library._optimize_final_module = lambda: None
        library._finalize_final_module = lambda: setattr(library, "_finalized", True)
        return super().define_pipelines()

    def compile_extra(self, function: Any) -> Any:
        """No index is negative here, so none is checked for that."""
        with mock.patch.object(slicing, "fix_index", lambda builder, index, size: index):
            return super().compile_extra(function)


def entry_point(function: Function, what: str) -> Function:
    """A function that Python calls, always with the same types. It is compiled at the first.

    It may call any function of the engine, or of its own package.
    """
    compiled = function if numba.config.DISABLE_JIT else None

    def call(*arguments: Any) -> Any:
        nonlocal compiled
        compiled = compiled or _load_or_compile(function, tuple(map(numba.typeof, arguments)), what)
        return compiled(*arguments)

    return cast(Function, call)


@global_compiler_lock  # type: ignore[untyped-decorator]
def _load_or_compile(function: Any, signature: tuple[Any, ...], what: str) -> Any:
    """The machine code, from the user's cache. One process compiles while the others wait."""
    packages = {__package__, function.__module__.rpartition(".")[0]}
    for name in list(sys.modules):
        if name.rpartition(".")[0] in packages and name != __name__:
            _allow_calls_into(name)
    # Numba notices a change only in the function's own file, so the folder is named for all.
    rooms = {Path(file).parent for file in (__file__, function.__code__.co_filename)}
    sources = (source for room in rooms for source in room.glob("*.py"))
    folder = cache_folder() / "compiled" / f"{numba.__version__}-{_checksum(sources)[:16]}"
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(FileLock(folder / "lock"))
        except OSError:  # the cache is read-only
            return numba.njit(nogil=True, **_OPTIONS)(function).compile(signature)
        seal = folder / "checksum"
        if not seal.exists() or seal.read_text(errors="replace") != _checksum(folder.glob(_CODE)):
            say(f"Compiling {what}, once. This takes up to 30 s.")
            for damaged in folder.glob(_CODE):
                damaged.unlink()
        stack.callback(setattr, numba.config, "CACHE_DIR", numba.config.CACHE_DIR)
        numba.config.CACHE_DIR = str(folder)
        code = numba.njit(cache=True, nogil=True, **_OPTIONS)(function).compile(signature)
        seal.write_text(_checksum(folder.glob(_CODE)))
    return code


@functools.cache
def _allow_calls_into(module: str) -> None:
    for _, function in inspect.getmembers(sys.modules[module], inspect.isfunction):
        if function.__module__ == module:
            extending.register_jitable(pipeline_class=_HelperCompiler, **_OPTIONS)(function)


def _checksum(files: Iterable[Path]) -> str:
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(files)))).hexdigest()


def by_reference(arrays: Any) -> Any:
    """A named tuple as a pointer. By value, each call would copy over a hundred words."""
    return arrays


def call_python(address: int, message: int) -> int:
    """Call the `Callback` at this address."""
    return int(Callback(int(address))(message))


class _Reference(types.Type):  # type: ignore[misc]
    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(f"Reference({target.instance_class.__name__})")


@extending.register_model(_Reference)
class _Pointer(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, manager.lookup(kind.target).get_value_type().as_pointer())


@extending.infer_getattr
class _Fields(AttributeTemplate):  # type: ignore[misc]
    key = _Reference

    def generic_resolve(self, kind: Any, name: str) -> Any:
        return kind.target[kind.target.fields.index(name)]


def _load_field(context: Any, builder: Any, kind: Any, pointer: Any, name: str) -> Any:
    return builder.load(cgutils.gep_inbounds(builder, pointer, 0, kind.target.fields.index(name)))


def _take_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return cgutils.alloca_once_value(builder, arguments[0])


def _call_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind = ir.FunctionType(ir.IntType(64), [ir.IntType(64)])
    return builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), arguments[1:])


extending.lower_getattr_generic(_Reference)(_load_field)
extending.type_callable(by_reference)(lambda _: lambda arrays: _Reference(arrays))
extending.lower_builtin(by_reference, types.BaseNamedTuple)(_take_address)
extending.type_callable(call_python)(lambda _: lambda address, message: types.int64)
extending.lower_builtin(call_python, types.int64, types.int64)(_call_address)
