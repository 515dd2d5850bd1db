"""The innermost step of resizing, written with vectors. numba alone takes three times as long."""

from __future__ import annotations

from typing import Any

from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_FLOATS, _INTEGERS, _BYTES = (
    ir.VectorType(kind, 4) for kind in (ir.FloatType(), ir.IntType(32), ir.IntType(8))
)


@intrinsic  # type: ignore[untyped-decorator]
def blend_pixel(_: Any, row: Any, first: Any, weights: Any, pixel: Any, taps: Any, line: Any) -> Any:
    """With float32 RGB in `row`: `line[pixel] = round(weights[pixel, :taps] @ row[first : first + taps])`.

    It reads and writes a fourth channel, so `row` and `line` need one more item at their end.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        row_data, weight_data, line_data = (
            context.make_array(signature.args[place])(context, builder, values[place]).data
            for place in (0, 2, 5)
        )
        first, pixel, taps = values[1], values[3], values[4]

        def channels(data: Any, position: Any, kind: Any) -> Any:
            return builder.bitcast(
                builder.gep(data, [builder.mul(position, position.type(3))]), kind.as_pointer()
            )

        total = cgutils.alloca_once_value(builder, _FLOATS([0.5] * 4))
        with cgutils.for_range(builder, taps) as tap:
            colour = builder.load(channels(row_data, builder.add(first, tap.index), _FLOATS), align=4)
            weight = builder.load(
                builder.gep(weight_data, [builder.add(builder.mul(pixel, taps), tap.index)])
            )
            weight = builder.insert_element(_FLOATS(None), weight, ir.IntType(32)(0))
            weighted = builder.fmul(
                colour, builder.shuffle_vector(weight, weight, _INTEGERS(None)), flags=["contract"]
            )
            builder.store(builder.fadd(builder.load(total), weighted, flags=["contract"]), total)
        rounded = builder.trunc(builder.fptosi(builder.load(total), _INTEGERS), _BYTES)
        builder.store(rounded, channels(line_data, pixel, _BYTES), align=1)

    return types.void(row, types.intp, weights, types.intp, types.intp, line), generate
