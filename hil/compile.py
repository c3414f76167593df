"""Turn plain functions over records into machine code, with a rig's laws put in place of placeholders.

Generic code calls a placeholder from `hil.rigs.laws` like any function. `compile_for` copies that code and
everything it calls, with the placeholders replaced, so numba can inline the lot. Only functions imported
by name are followed, not attributes of modules. The cache is keyed by the code that was reached, because
numba's own key misses edits in other files.
"""

import contextlib
import hashlib
import warnings
from collections import namedtuple
from collections.abc import Callable, Iterator, Mapping
from enum import EnumMeta
from functools import partial
from inspect import CO_VARARGS
from types import CellType, CodeType, FunctionType
from typing import Any, cast

import numpy as np

from hil.plain import plain_record

Function = Callable[..., Any]

_copies: dict[tuple[str, bool], Function] = {}
_dtypes: dict[Any, Any] = {}


def _code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_objects(constant)


def _referenced(function: FunctionType) -> dict[str, Any]:
    names = {name for code in _code_objects(function.__code__) for name in code.co_names}
    return {name: function.__globals__[name] for name in sorted(names) if name in function.__globals__}


def _cells(function: FunctionType) -> list[Any]:
    return [cell.cell_contents for cell in function.__closure__ or ()]


def _followed(value: Any, bindings: Mapping[Function, Function]) -> FunctionType | None:
    """The plain function that stands for `value`, if it is ours or the user's."""
    value = getattr(value, "py_func", value)
    if not isinstance(value, FunctionType) or value.__module__.partition(".")[0] in ("numpy", "numba"):
        return None
    return _followed(bindings[value], bindings) if value in bindings else value


def _describe(value: Any, bindings: Mapping[Function, Function], seen: dict[Function, str]) -> str:
    function = _followed(value, bindings)
    if function is None:
        if isinstance(value, EnumMeta):
            return repr(list(value))
        if isinstance(value, np.ndarray):
            return repr(value.tolist())
        return repr(value) if isinstance(value, int | float | complex | str | tuple) else ""
    if function not in seen:
        seen[function] = function.__qualname__
        parts: list[Any] = [function.__qualname__, function.__defaults__]
        for code in _code_objects(function.__code__):
            parts += [code.co_code, code.co_names, [c for c in code.co_consts if not isinstance(c, CodeType)]]
        parts += [
            _describe(used, bindings, seen) for used in [*_referenced(function).values(), *_cells(function)]
        ]
        seen[function] = hashlib.sha256(repr(parts).encode()).hexdigest()
    return seen[function]


def _plain_numbers(enum: Any) -> Any:
    """numba would compile a function again for each type of member that it is passed, and casts none to float."""
    return namedtuple(enum.__name__, enum.__members__)(*(member.value for member in enum))


def _copy(value: Any, bindings: Mapping[Function, Function], seen: dict[Function, str], jit: bool) -> Any:
    function = _followed(value, bindings)
    if function is None:
        return _plain_numbers(value) if jit and isinstance(value, EnumMeta) else value
    key = (_describe(function, bindings, seen), jit)
    if key not in _copies:
        twin = _twin(function, key[0], bindings, seen, jit)
        _copies[key] = _jit(twin, function, forceinline=True, no_cpython_wrapper=True) if jit else twin
    return _copies[key]


def _twin(
    function: FunctionType,
    key: str,
    bindings: Mapping[Function, Function],
    seen: dict[Function, str],
    jit: bool,
) -> Function:
    used = {name: _copy(value, bindings, seen, jit) for name, value in _referenced(function).items()}
    cells = tuple(CellType(_copy(content, bindings, seen, jit)) for content in _cells(function))
    if jit:
        used["__name__"] = __name__  # numba's cache imports this, and a user's module is renamed by each edit
    twin = FunctionType(function.__code__, function.__globals__ | used, None, function.__defaults__, cells)
    twin.__qualname__ = f"{function.__name__}_{key[:20]}"
    return twin


def _jit(twin: Function, original: Function, **options: bool) -> Any:
    import numba

    # Our own functions make no arrays, so they are spared the atomic counting of references to them.
    options["_nrt"] = original.__module__.partition(".")[0] not in ("hil", "safety")
    # Never fastmath: it would remove the finiteness checks.
    return numba.jit(nopython=True, error_model="numpy", no_cfunc_wrapper=True, **options)(twin)  # type: ignore[call-overload]


def compile_for(
    function: Function, arguments: tuple[Any, ...], bindings: Mapping[Function, Function], jit: bool = True
) -> Function:
    """`function` with `bindings` in place, compiled now for arguments like these and never again."""
    seen: dict[Function, str] = {}
    if not jit:
        return cast(Function, _copy(function, bindings, seen, jit))
    import numba

    named = function.__code__.co_argcount
    folded = (*arguments[:named], arguments[named:]) if function.__code__.co_flags & CO_VARARGS else arguments
    types = tuple(numba.typeof(argument) for argument in folded)
    key = hashlib.sha256((_describe(function, bindings, seen) + str(types)).encode()).hexdigest()
    if (key, jit) not in _copies:
        dispatcher = _jit(_twin(cast(FunctionType, function), key, bindings, seen, jit), function, nogil=True)
        with contextlib.suppress(RuntimeError):  # no folder is writable, so compile on each start
            dispatcher.enable_caching()
        with warnings.catch_warnings():
            # Raised whenever one record's fields begin another's, though each gets code of its own.
            warnings.simplefilter("ignore", numba.NumbaExperimentalFeatureWarning)
            dispatcher.compile(types)
        dispatcher.disable_compile()
        _copies[key, jit] = dispatcher
    return _copies[key, jit]


def _target(*arguments: Any) -> Any:
    raise NotImplementedError


def _on_first(records: Any, *rest: Any) -> Any:
    return _target(records[0], *rest)


def bind(
    function: Function,
    record: Any,
    rest: tuple[Any, ...],
    bindings: Mapping[Function, Function],
    jit: bool = True,
) -> Function:
    """Compile `function(record, *rest)` and fix its first argument, which must come from `new_record`."""
    if not jit:
        return partial(compile_for(function, (), bindings, jit), plain_record(record.base))
    # numba takes in an array of one record several times faster than the record itself. It also compares,
    # on each call and field by field, a dtype that is not the very object that it saw first.
    records = record.base.view(_dtypes.setdefault(record.base.dtype, record.base.dtype))
    entry = compile_for(_on_first, (records, *rest), {**bindings, _target: function}, jit)
    return partial(entry, records)
