"""Copy loops for one pattern of strides, so that staging an operand is vectorized too.

    void entry(dst, dst_row, dst_column, src, src_row, src_column, rows, columns)

Strides are in bytes. The driver has a general loop that does the same one element at a time.
"""

from collections.abc import Callable
from functools import lru_cache

from fastops._backends.cpu import jit
from fastops._backends.cpu.emit import shuffle_mask

HEAD = (
    "define void @entry(ptr noalias %dst, i64 %dst_row, i64 %dst_column, ptr noalias %src,"
    " i64 %src_row, i64 %src_column, i64 %rows, i64 %columns) nounwind {"
)
_STRIDES = ("%dst_row", "%dst_column", "%src_row", "%src_column")
# LLVM turns strides up to this many elements into shuffles.
_SHORT = 4
_SIDES = {1: 16, 2: 8, 4: 8, 8: 4}  # by element size, the side of the largest block to transpose


def _nest(name: str, rows: str, columns: str, step: int, body: list[str]) -> list[str]:
    """Two loops around `body`, which sees the indexes %NAME.r and %NAME.c."""
    return [
        f"{name}:",
        f"br label %{name}.row",
        f"{name}.row:",
        f"%{name}.r = phi i64 [0, %{name}], [%{name}.r2, %{name}.end]",
        f"br label %{name}.body",
        f"{name}.body:",
        f"%{name}.c = phi i64 [0, %{name}.row], [%{name}.c2, %{name}.body]",
        *body,
        f"%{name}.c2 = add nuw nsw i64 %{name}.c, {step}",
        f"%{name}.more = icmp slt i64 %{name}.c2, {columns}",
        f"br i1 %{name}.more, label %{name}.body, label %{name}.end",
        f"{name}.end:",
        f"%{name}.r2 = add nuw nsw i64 %{name}.r, {step}",
        f"%{name}.again = icmp slt i64 %{name}.r2, {rows}",
        f"br i1 %{name}.again, label %{name}.row, label %{name}.done",
        f"{name}.done:",
        "ret void",
    ]


def _place(name: str, base: str, row: str, down: str, column: str, across: str) -> list[str]:
    return [
        f"{name}.down = mul nsw i64 {row}, {down}",
        f"{name}.across = mul nsw i64 {column}, {across}",
        f"{name}.offset = add nsw i64 {name}.down, {name}.across",
        f"{name} = getelementptr inbounds i8, ptr {base}, i64 {name}.offset",
    ]


def _element_loop(size: int, strides: tuple[str, ...], columns: str) -> list[str]:
    body = [
        *_place("%to", "%dst", "%each.r", strides[0], "%each.c", strides[1]),
        *_place("%from", "%src", "%each.r", strides[2], "%each.c", strides[3]),
        f"%x = load i{8 * size}, ptr %from, align 1",
        f"store i{8 * size} %x, ptr %to, align 1",
    ]
    return _nest("each", "%rows", columns, 1, body)


def _transposing_loop(size: int, side: int) -> list[str]:
    """Copy from a source with contiguous columns, by transposing square blocks in registers."""
    vector = f"<{side} x i{8 * size}>"
    # The last block overlaps the one before it. The inner loop follows the source.
    body = [
        "%column = call i64 @llvm.smin.i64(i64 %block.r, i64 %last_column)",
        "%row = call i64 @llvm.smin.i64(i64 %block.c, i64 %last_row)",
    ]
    for i in range(side):
        body += [
            f"%column{i} = add i64 %column, {i}",
            *_place(f"%from{i}", "%src", "%row", str(size), f"%column{i}", "%src_column"),
            f"%x0.{i} = load {vector}, ptr %from{i}, align 1",
            f"%skip{i} = mul i64 %src_column, {2 * side}",
            f"%ahead{i} = getelementptr i8, ptr %from{i}, i64 %skip{i}",
            f"call void @llvm.prefetch.p0(ptr %ahead{i}, i32 0, i32 2, i32 1)",
        ]
    rounds = side.bit_length() - 1
    for stage in range(rounds):
        for i in range(side):
            mask = shuffle_mask(i % 2 * side // 2 + j // 2 + j % 2 * side for j in range(side))
            first, second = f"%x{stage}.{i // 2}", f"%x{stage}.{(i + side) // 2}"
            body.append(
                f"%x{stage + 1}.{i} = shufflevector {vector} {first}, {vector} {second}, {mask}"
            )
    for i in range(side):
        body += [
            f"%row{i} = add i64 %row, {i}",
            *_place(f"%to{i}", "%dst", f"%row{i}", "%dst_row", "%column", str(size)),
            f"store {vector} %x{rounds}.{i}, ptr %to{i}, align 1",
        ]
    return [
        f"%last_row = sub i64 %rows, {side}",
        f"%last_column = sub i64 %columns, {side}",
        "%either = or i64 %last_row, %last_column",
        "%small = icmp slt i64 %either, 0",
        "br i1 %small, label %each, label %block",
        *_nest("block", "%columns", "%rows", side, body),
        *_element_loop(size, _STRIDES, "%columns"),
    ]


@lru_cache(1024)
def _compiled(write: Callable[..., list[str]], *arguments: object) -> int:
    declarations = [
        "declare i64 @llvm.smin.i64(i64, i64)",
        "declare void @llvm.prefetch.p0(ptr, i32, i32, i32)",
    ]
    return jit.compile_ir("copy", "\n".join([HEAD, *write(*arguments), "}", *declarations]))


def mover(size: int, strides: tuple[int, int, int, int], rows: int, columns: int) -> int:
    """The address of a loop for these strides, or 0 if the general one is as good."""
    _, dst_column, src_row, src_column = strides
    short = [abs(stride) <= _SHORT * size for stride in strides]
    if columns > _SHORT:
        if dst_column == size == src_row and not short[3]:
            side = _SIDES[size]
            while side > _SHORT and (side > rows or side > columns):
                side //= 2
            return _compiled(_transposing_loop, size, side)
        if dst_column == src_column or not (short[1] and short[3]):
            return 0
        short[0] = short[2] = False
    known = tuple(
        str(stride) if fixed else name
        for stride, fixed, name in zip(strides, short, _STRIDES, strict=True)
    )
    return _compiled(_element_loop, size, known, str(columns) if columns <= _SHORT else "%columns")
