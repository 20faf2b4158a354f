"""Read a file's bytes, decode them, and access the text by line."""

import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import charset_normalizer
import numpy as np
from numpy.typing import NDArray

from nbperc.tables import limits

_DETECTED_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_BARE_CARRIAGE_RETURN = re.compile(rb"\r(?!\n)")
_SCAN_BLOCK_BYTES = 2**18


def read_bytes(path: Path) -> bytes:
    """Return the content of a file or pipe, subject to the size limit."""
    if not path.exists():
        raise FileNotFoundError(f"There is no file {path}.")
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a directory. Specify a file.")
    limits.check_size(str(path), path.stat().st_size)
    with path.open("rb") as file:
        content = file.read() if path.is_file() else file.read(limits.MAX_FILE_BYTES + 1)  # A pipe reports no size.
    limits.check_size(str(path), len(content))
    return content


def read_text(path: str | Path) -> str:
    """Return the decoded text of a file, with LF line endings."""
    file_path = Path(path).expanduser()
    return str(TextBuffer.from_bytes(read_bytes(file_path), file_path, str(path)))


def _detect_encoding(content: bytes, label: str) -> str:
    # ASCII blocks are valid in every candidate encoding, so omitting them saves time without changing the result.
    blocks = (content[offset : offset + _SCAN_BLOCK_BYTES] for offset in range(0, len(content), _SCAN_BLOCK_BYTES))
    sample = b"".join(itertools.filterfalse(bytes.isascii, blocks))
    # These arguments select by validity alone. The default scoring assumes prose, and misreads tables with °C or −.
    match = charset_normalizer.from_bytes(
        sample, steps=1, chunk_size=1, threshold=math.inf, cp_isolation=_DETECTED_ENCODINGS, preemptive_behaviour=False
    ).best()
    if match is None:
        raise ValueError(f"{label} is not text in Unicode or Windows-1252. Save it as UTF-8, or specify --encoding.")
    return match.encoding


@dataclass(frozen=True, eq=False)
class TextBuffer:
    """A file's text as UTF-8 bytes with LF or CRLF line endings, which is the form that pandas parses fastest."""

    label: str
    content: bytes
    source_encoding: str
    path: Path | None  # Set if the file at this path holds exactly `content`.

    @classmethod
    def from_bytes(cls, raw: bytes, path: Path, label: str, encoding: str | None = None) -> TextBuffer:
        """Convert `raw`, the content of `path`, from `encoding`, which by default is detected."""
        source_encoding = encoding or _detect_encoding(raw, label)
        is_valid_utf8 = not encoding and source_encoding == "utf_8"
        try:
            content = raw if is_valid_utf8 else str(raw, source_encoding).encode(errors="replace")
        except (LookupError, UnicodeError) as error:
            raise ValueError(f"{label} cannot be read as {source_encoding}: {error}. Check --encoding.") from error
        if "\0" in content[:8].decode(errors="ignore")[:2]:
            raise ValueError(
                f"{label} is not text, or is UTF-16 without a byte-order mark: specify --encoding utf-16-le."
            )
        content = content.removesuffix(b"\x1a").replace(b"\0", b"")  # Legacy exports: DOS end-of-file, NUL padding.
        if b"\r" in content:  # Much faster than a regular expression search that finds nothing.
            content = _BARE_CARRIAGE_RETURN.sub(b"\n", content)
        return cls(label, content, source_encoding, path if path.is_file() and content == raw else None)

    def __str__(self) -> str:
        return self.decode_range(0, len(self.content))

    def decode_range(self, start: int, stop: int) -> str:
        """Return the text between two byte offsets, with LF line endings and no byte-order mark."""
        return self.content[start:stop].decode(errors="replace").replace("\r\n", "\n").removeprefix("\ufeff")

    def iter_lines(self, start: int = 0) -> Iterator[tuple[str, int]]:
        """Yield each line from byte offset `start`, including its line ending, and the offset of the next line."""
        while start < len(self.content):
            stop = self.content.find(b"\n", start) + 1 or len(self.content)
            yield self.decode_range(start, stop), stop
            start = stop

    def get_first_lines(self, count: int) -> list[str]:
        return [line.removesuffix("\n") for line, _ in itertools.islice(self.iter_lines(), count)]

    def find_line_offsets(self, start: int) -> NDArray:
        """Return the byte offset of each line from `start`, followed by the length of the content."""
        byte_values = np.frombuffer(self.content, np.uint8)
        line_ends = np.concatenate(
            [
                np.flatnonzero(byte_values[offset : offset + _SCAN_BLOCK_BYTES] == ord("\n")) + offset + 1
                for offset in range(0, len(byte_values), _SCAN_BLOCK_BYTES)
            ]
        )
        return np.r_[start, line_ends[(line_ends > start) & (line_ends < len(self.content))], len(self.content)]
