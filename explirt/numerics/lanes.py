"""Vector arithmetic for numba, so that a kernel written like scalar code handles eight nodes at a time.

LLVM does not vectorise loops as short as a quadrature rule, so the vectors are explicit. Inside a kernel::

    for q in lanes(n):                  # q stands for eight neighbouring positions
        eta[q] = c + a * theta[k, q]    # arithmetic acts on all eight

Arrays are indexed through views (`views`), which check nothing, and their rows are padded to `LANES`.
"""

import hashlib
import math
import operator
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.core.typeconv import Conversion
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import intrinsic, lower_builtin, lower_cast, models, register_jitable, register_model

LANES = 8
_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(64), LANES)

inlined: Any = register_jitable(forceinline=True, error_model="numpy", fastmath={"contract"})


def padded(n: Any) -> Any:
    """Round a length up to whole vectors."""
    return -(-n // LANES) * LANES


def aligned(*shape: Any) -> np.ndarray:
    """Allocate zeros that start on a vector's boundary."""
    size = math.prod(shape)
    buffer = np.zeros(size + LANES)
    skip = -buffer.__array_interface__["data"][0] // 8 % LANES
    return buffer[skip : skip + size].reshape(shape)


@cache
def _sources_digest() -> str:
    package = Path(__file__).parents[1]
    shared = ["numerics/lane*.py", "families/calling.py", "families/links.py", "engine/kernels/*.py"]
    paths = sorted(path for pattern in shared for path in package.glob(pattern))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:10]


def keyed(function: Callable[..., Any]) -> Callable[..., Any]:
    """Name a kernel's cache after the files it calls into, which numba's own check does not look at."""
    function.__qualname__ += f"_{_sources_digest()}"
    return function


class _Vector(types.Type):
    """Eight floats. A number mixes with them as eight copies of itself."""

    def can_convert_from(self, context: Any, other: Any) -> Any:
        return Conversion.safe if isinstance(other, types.Float) else None

    def unify(self, context: Any, other: Any) -> Any:
        return self if isinstance(other, types.Float) else None


class _Block(types.Type):
    """The position of eight neighbouring elements."""


class _Blocks(types.SimpleIteratorType):
    """What `lanes` returns."""


class View(types.Type):
    """A C-ordered array of one or two dimensions, as an address and a row length."""

    def __init__(self, dtype: Any, ndim: int) -> None:
        self.dtype, self.ndim = dtype, ndim
        super().__init__(f"View({dtype}, {ndim})")


_vector, _block = _Vector("Vector"), _Block("Block")
_blocks = _Blocks("Blocks", _block)

register_model(_Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, _DOUBLES))
register_model(_Block)(lambda manager, kind: models.PrimitiveModel(manager, kind, ir.IntType(cgutils.intp_t.width)))
register_model(_Blocks)(
    lambda manager, kind: models.StructModel(manager, kind, [("at", types.CPointer(types.intp)), ("end", types.intp)])
)
register_model(View)(
    lambda manager, kind: models.StructModel(manager, kind, [("at", types.CPointer(kind.dtype)), ("row", types.intp)])
)


def _typed(function: Any, rule: Callable[..., Any]) -> None:
    """Tell numba the signature of a call; ``rule`` gives ``None`` for arguments that are not ours."""

    class Template(AbstractTemplate):
        key = function

        def generic(self, args: Any, kwargs: Any) -> Any:
            return rule(*args)

    infer_global(function)(Template)


def _pack(context: Any, builder: Any, kind: Any, *fields: Any) -> Any:
    packed = context.get_constant_undef(kind)
    for position, field in enumerate(fields):
        packed = builder.insert_value(packed, field, position)
    return packed


@lower_cast(types.Float, _Vector)
def _broadcast(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    value = context.cast(builder, value, source, types.float64)
    first = builder.insert_element(_DOUBLES(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)([0] * LANES))


def _arithmetic(function: Any, instruction: str) -> None:
    def rule(*args: Any) -> Any:
        ours = _vector in args and all(isinstance(arg, _Vector | types.Float) for arg in args)
        return signature(_vector, *[_vector] * len(args)) if ours else None

    _typed(function, rule)
    lower_builtin(function, types.VarArg(_vector))(
        lambda context, builder, sig, args: getattr(builder, instruction)(*args, flags=["contract"])
    )


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _arithmetic(getattr(operator, _name), _instruction)
    _arithmetic(getattr(operator, f"i{_name}"), _instruction)
_arithmetic(operator.neg, "fneg")

_typed(operator.add, lambda a, b: signature(_block, _block, types.intp) if a == _block else None)
lower_builtin(operator.add, _Block, types.intp)(lambda context, builder, sig, args: builder.add(*args))


@intrinsic
def lanes(typing: Any, n: Any) -> Any:
    """Step through ``range(n)`` eight positions at a time."""

    def build(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        at = cgutils.alloca_once_value(builder, cgutils.intp_t(0))
        return _pack(context, builder, _blocks, at, args[0])

    return _blocks(types.intp), build


lower_builtin("getiter", _Blocks)(lambda context, builder, sig, args: args[0])


@lower_builtin("iternext", _Blocks)
@iternext_impl(RefType.UNTRACKED)
def _next_block(context: Any, builder: Any, sig: Any, args: Any, result: Any) -> None:
    counter, end = (builder.extract_value(args[0], field) for field in range(2))
    at = builder.load(counter)
    result.set_valid(builder.icmp_signed("<", at, end))
    result.yield_(at)
    builder.store(builder.add(at, cgutils.intp_t(LANES)), counter)


def _element(view: Any, index: Any) -> Any:
    """Give the type of ``view[index]``: a number, a vector, or a row."""
    indices = list(index) if isinstance(index, types.BaseTuple) else [index]
    return View(view.dtype, 1) if len(indices) < view.ndim else _vector if indices[-1] == _block else view.dtype


def _address(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    # Loops over views are short and already vectorised; unrolling them costs time both to compile and to run.
    builder.function.attributes.add("optsize")
    view, index = sig.args[:2]
    many = isinstance(index, types.BaseTuple)
    pairs = zip(cgutils.unpack_tuple(builder, args[1]), index, strict=True) if many else [(args[1], index)]
    at, *rest = (value if kind == _block else context.cast(builder, value, kind, types.intp) for value, kind in pairs)
    if view.ndim == 2:
        at = builder.mul(at, builder.extract_value(args[0], 1))
    address = builder.gep(builder.extract_value(args[0], 0), [builder.add(at, rest[0]) if rest else at], inbounds=True)
    return builder.bitcast(address, _DOUBLES.as_pointer()) if _element(view, index) == _vector else address


_typed(operator.getitem, lambda v, i: signature(_element(v, i), v, i) if isinstance(v, View) else None)
_typed(operator.setitem, lambda v, i, x: signature(types.none, v, i, _element(v, i)) if isinstance(v, View) else None)


@lower_builtin(operator.getitem, View, types.Any)
def _read(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    address = _address(context, builder, sig, args)
    if isinstance(sig.return_type, View):
        return _pack(context, builder, sig.return_type, address, cgutils.intp_t(0))
    return builder.load(address, align=8 if sig.return_type == _vector else None)


@lower_builtin(operator.setitem, View, types.Any, types.Any)
def _write(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    builder.store(args[2], _address(context, builder, sig, args), align=8 if sig.args[2] == _vector else None)
    return context.get_dummy_value()


@intrinsic
def views(typing: Any, record: Any) -> Any:
    """Replace each array in a named tuple by its view. The caller keeps the arrays alive."""
    if any(isinstance(field, types.Array) and field.layout != "C" for field in record):
        return None
    kinds = [View(field.dtype, field.ndim) if isinstance(field, types.Array) else field for field in record]
    viewed = types.BaseTuple.from_types(kinds, record.instance_class)

    def build(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        fields = cgutils.unpack_tuple(builder, args[0])
        for position, kind in enumerate(kinds):
            if isinstance(kind, View):
                array = context.make_array(record[position])(context, builder, fields[position])
                row = builder.extract_value(array.shape, kind.ndim - 1)
                fields[position] = _pack(context, builder, kind, array.data, row)
        return context.make_tuple(builder, viewed, fields)

    return viewed(record), build


@intrinsic
def carve(typing: Any, buffer: Any, start: Any, row: Any) -> Any:
    """View a flat buffer, from ``start`` on, as a matrix with rows of length ``row``."""
    matrix = View(buffer.dtype, 2)

    def build(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return _pack(context, builder, matrix, builder.gep(builder.extract_value(args[0], 0), [args[1]]), args[2])

    return matrix(buffer, types.intp, types.intp), build


def _across(builder: Any, vector: Any, combine: Callable[[Any, Any], Any]) -> Any:
    for half in (4, 2, 1):
        order = ir.VectorType(ir.IntType(32), LANES)([lane ^ half for lane in range(LANES)])
        vector = combine(vector, builder.shuffle_vector(vector, vector, order))
    return builder.extract_element(vector, ir.IntType(32)(0))


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), b, a)


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """Sum the lanes."""
    return types.float64(_vector), lambda context, builder, sig, args: _across(builder, args[0], builder.fadd)


@intrinsic
def largest(typing: Any, vector: Any) -> Any:
    """Return the largest lane."""
    return types.float64(_vector), lambda c, builder, s, args: _across(
        builder, args[0], lambda *x: _larger(builder, *x)
    )


@intrinsic
def maximum(typing: Any, a: Any, b: Any) -> Any:
    """Return the larger in each lane; NaN in ``a`` is kept."""
    return _vector(_vector, _vector), lambda context, builder, sig, args: _larger(builder, *args)


@intrinsic
def if_below(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Choose ``then`` in the lanes where ``a < b``."""

    def build(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", args[0], args[1]), args[2], args[3])

    return _vector(*[_vector] * 4), build


@intrinsic
def two_to_the(typing: Any, shifted: Any) -> Any:
    """Return ``2 ** n``, given ``n + 1023 + 2 ** 52``, whose low bits are the exponent field."""

    def build(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return builder.bitcast(builder.shl(builder.bitcast(args[0], _INTEGERS), _INTEGERS([52] * LANES)), _DOUBLES)

    return _vector(_vector), build


@intrinsic
def exponent_of(typing: Any, x: Any) -> Any:
    """Return ``n + 1023 + 2 ** 52`` where ``2 ** n <= x < 2 ** (n + 1)``."""

    def build(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        field = builder.lshr(builder.bitcast(args[0], _INTEGERS), _INTEGERS([52] * LANES))
        return builder.bitcast(builder.or_(field, _INTEGERS([0x433 << 52] * LANES)), _DOUBLES)

    return _vector(_vector), build


def polynomial(coefficients: Any) -> Any:
    """Make a function that evaluates a polynomial, constant term first, by Estrin's scheme."""

    def build(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        terms, power = [_DOUBLES([float(value)] * LANES) for value in coefficients], args[0]
        while len(terms) > 1:
            pairs = zip(terms[::2], terms[1::2], strict=False)
            sums = [builder.fadd(a, builder.fmul(b, power, flags=["contract"]), flags=["contract"]) for a, b in pairs]
            terms, power = sums + terms[2 * len(sums) :], builder.fmul(power, power)
        return terms[0]

    return intrinsic(lambda typing, x: (_vector(_vector), build))


def caller(callee: Any) -> Any:
    """Make ``call(address, arguments)`` for compiled functions of one signature.

    A kernel that is handed an address is compiled and cached once, whichever function it then calls.
    """

    def build(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        values = zip(cgutils.unpack_tuple(builder, args[1]), sig.args[1], callee.args, strict=True)
        cast = [context.cast(builder, *value) for value in values]
        kind = ir.FunctionType(context.get_value_type(callee.return_type), [value.type for value in cast])
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), cast)

    return intrinsic(lambda typing, address, arguments: (callee.return_type(types.intp, arguments), build))
