"""Input size limits, as documented in docs/your-data.md."""

from nbperc.utils import memory

MAX_FILE_BYTES = 2 * 10**9  # Also applies to the decompressed size.
MAX_COLUMNS = 200_000
MAX_CATEGORIES = 1000  # Per input or target column.


def check_size(label: str, byte_count: int) -> None:
    if byte_count > MAX_FILE_BYTES:
        raise ValueError(f"{label} exceeds the size limit of {MAX_FILE_BYTES / 1e9:g} GB. Use a sample of its rows.")
    if not memory.has_memory_for(4 * byte_count):
        raise memory.make_memory_error(f"Reading {label}", 4 * byte_count, "Use a sample of its rows.")


def check_shape(label: str, row_count: int, column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise ValueError(f"{label} produces {column_count:,} columns, and the limit is {MAX_COLUMNS:,}.")
    if not memory.has_memory_for(byte_count := 8 * row_count * column_count):
        description = f"{label}, with {row_count:,} rows of {column_count:,} numbers,"
        raise memory.make_memory_error(description, byte_count, "Use fewer rows, or drop columns with many categories.")
