"""Numbers in sentences."""


def counted(number: int, one: str, many: str | None = None) -> str:
    """`1 sample` or `2 samples`. Give `many` where an s at the end does not make it."""
    return f"{number:,} {one if number == 1 else many or one + 's'}"
