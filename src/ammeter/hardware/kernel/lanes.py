"""SIMD vectors for numba intrinsics: arithmetic on a `Lanes` writes LLVM's portable vector instructions.

numba's own vectoriser will not hold a tile in registers or mix 16-bit and 32-bit lanes.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, codegen, config

_CHOSEN_FEATURES = getattr(config, "CPU_FEATURES", None)
_FEATURES = codegen.get_host_cpu_features() if _CHOSEN_FEATURES is None else _CHOSEN_FEATURES
HAS_AVX512 = "+avx512bw" in _FEATURES
WIDTH = 16 if HAS_AVX512 else 8

I32 = ir.IntType(32)
INTS = ir.VectorType(I32, WIDTH)
FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
SHORTS = ir.VectorType(ir.IntType(16), 2 * WIDTH)
_LLVM_NAMES = {INTS: f"v{WIDTH}i32", FLOATS: f"v{WIDTH}f32", SHORTS: f"v{2 * WIDTH}i16"}
_X86_TOWARD_ZERO = 0b1011  # and raise no exception


class Lanes:
    """One register. Each method reads its bits as the type that the operation needs."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder = builder
        self.value = value if value.type == INTS else builder.bitcast(value, INTS)

    @classmethod
    def repeat(cls, builder: Any, scalar: Any) -> "Lanes":
        if isinstance(scalar, int):
            return cls(builder, ir.Constant(INTS, [I32(scalar)] * WIDTH))
        first = builder.insert_element(ir.Constant(INTS, None), scalar, I32(0))
        return cls(builder, builder.shuffle_vector(first, first, ir.Constant(INTS, None)))

    @classmethod
    def load(cls, builder: Any, pointer: Any) -> "Lanes":
        return cls(builder, builder.load(builder.bitcast(pointer, INTS.as_pointer()), align=4))

    def store(self, pointer: Any) -> None:
        self.builder.store(self.value, self.builder.bitcast(pointer, INTS.as_pointer()), align=4)

    # As 32-bit integers.

    def __add__(self, other: "Lanes | int") -> "Lanes":
        return self._instruction("add", other)

    def __sub__(self, other: "Lanes | int") -> "Lanes":
        return self._instruction("sub", other)

    def __and__(self, other: "Lanes | int") -> "Lanes":
        return self._instruction("and_", other)

    def __or__(self, other: "Lanes | int") -> "Lanes":
        return self._instruction("or_", other)

    def __xor__(self, other: "Lanes | int") -> "Lanes":
        return self._instruction("xor", other)

    def __lshift__(self, count: int) -> "Lanes":
        return self._instruction("shl", count)

    def __rshift__(self, count: int) -> "Lanes":
        return self._instruction("lshr", count)

    def max(self, other: "Lanes | int") -> "Lanes":
        return self._intrinsic("smax", INTS, self._lanes(other))

    def min(self, other: "Lanes | int") -> "Lanes":
        return self._intrinsic("smin", INTS, self._lanes(other))

    def differs_from(self, other: "Lanes") -> "Lanes":
        """1 or 0."""
        unequal = self.builder.icmp_signed("!=", self.value, other.value)
        return Lanes(self.builder, self.builder.zext(unequal, INTS))

    def any_negative(self) -> Any:
        signs = self.builder.icmp_signed("<", self.value, ir.Constant(INTS, None))
        return cgutils.is_not_null(self.builder, self.builder.bitcast(signs, ir.IntType(WIDTH)))

    def to_float(self) -> "Lanes":
        """Convert to float32, rounding toward zero."""
        if HAS_AVX512:
            name = "llvm.x86.avx512.sitofp.round.v16f32.v16i32"
            return self._call(name, FLOATS, self.value, I32(_X86_TOWARD_ZERO))
        magnitude = self.max(Lanes.repeat(self.builder, 0) - self)
        # Clearing the bit below the top 24 leaves less than half a step, so rounding to nearest rounds down.
        magnitude &= (magnitude >> 24) ^ -1
        return Lanes(self.builder, self.builder.sitofp(magnitude.value, FLOATS)) | (self & -(1 << 31))

    # As float32.

    def __mul__(self, other: "Lanes | int") -> "Lanes":
        return self._instruction("fmul", other, FLOATS)

    def add_floats(self, other: "Lanes") -> "Lanes":
        return self._instruction("fadd", other, FLOATS)

    def subtract_floats(self, other: "Lanes") -> "Lanes":
        return self._instruction("fsub", other, FLOATS)

    def truncate(self) -> "Lanes":
        return Lanes(self.builder, self.builder.fptosi(self._as(FLOATS), INTS))

    # As pairs of 16-bit integers.

    def add_pairs(self, other: "Lanes") -> "Lanes":
        """Saturating."""
        return self._intrinsic("sadd.sat", SHORTS, other)

    def max_pairs(self, other: "Lanes") -> "Lanes":
        return self._intrinsic("smax", SHORTS, other)

    def _as(self, vector_type: Any) -> Any:
        return self.builder.bitcast(self.value, vector_type)

    def _lanes(self, operand: "Lanes | int") -> "Lanes":
        return operand if isinstance(operand, Lanes) else Lanes.repeat(self.builder, operand)

    def _instruction(self, name: str, other: "Lanes | int", vector_type: Any = INTS) -> "Lanes":
        operands = self._as(vector_type), self._lanes(other)._as(vector_type)
        return Lanes(self.builder, getattr(self.builder, name)(*operands))

    def _intrinsic(self, name: str, vector_type: Any, other: "Lanes") -> "Lanes":
        name = f"llvm.{name}.{_LLVM_NAMES[vector_type]}"
        return self._call(name, vector_type, self._as(vector_type), other._as(vector_type))

    def _call(self, name: str, result_type: Any, *arguments: Any) -> "Lanes":
        signature = ir.FunctionType(result_type, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return Lanes(self.builder, self.builder.call(function, arguments))


class Variable:
    """Lanes that a loop carries from one turn to the next."""

    def __init__(self, initial: Lanes) -> None:
        self._builder = initial.builder
        self._slot = cgutils.alloca_once(initial.builder, INTS)
        self.set(initial)

    def get(self) -> Lanes:
        return Lanes(self._builder, self._builder.load(self._slot))

    def set(self, lanes: Lanes) -> None:
        self._builder.store(lanes.value, self._slot)
