"""Detection of failed and incomplete writes to standard output."""

import contextlib
import errno
import io
import os
import sys
from collections.abc import Iterator
from typing import Any


class _CheckedStream(io.RawIOBase):
    """A raw stream whose errors name standard output. `raw` is None if the descriptor was closed at start-up."""

    def __init__(self, raw: Any) -> None:
        self.raw = raw
        self.error: OSError | None = None

    def writable(self) -> bool:
        return True

    def isatty(self) -> bool:
        return self.raw is not None and self.raw.isatty()

    def fileno(self) -> int:
        return super().fileno() if self.raw is None else self.raw.fileno()

    def write(self, content: Any) -> int:
        if self.error:  # Discard the rest, so that the flush at exit does not report the error again.
            return len(content)
        try:
            if (byte_count := None if self.raw is None else self.raw.write(content)) is None:
                error_number = errno.EBADF if self.raw is None else errno.EAGAIN
                raise OSError(error_number, os.strerror(error_number))
        except BrokenPipeError as error:  # The reader has exited, as `head` does. By convention there is no message.
            self.error = error
            raise
        except OSError as error:
            self.error = OSError(f"Cannot write to standard output: {error.strerror}. The output is incomplete.")
            raise self.error from error
        return byte_count


@contextlib.contextmanager
def check_standard_output() -> Iterator[None]:
    """Raise OSError unless all that the block writes to `sys.stdout` reaches the operating system.

    Under PYTHONUNBUFFERED, Python ignores a short write. A `BufferedWriter` retries the rest, which raises the error.
    """
    original: Any = sys.stdout
    if isinstance(original, io.TextIOWrapper):
        original.reconfigure(errors="backslashreplace")  # This also flushes.
    if original is not sys.__stdout__:  # The calling program has redirected it.
        yield
        return
    stream = _CheckedStream(original and getattr(original.buffer, "raw", original.buffer))
    replacement = io.TextIOWrapper(
        io.BufferedWriter(stream),
        encoding=getattr(original, "encoding", None),
        errors="backslashreplace",
        line_buffering=original is None or original.line_buffering or original.write_through,
    )
    with contextlib.redirect_stdout(replacement):
        try:
            yield
        finally:
            replacement.flush()
    if stream.error:  # The block caught the exception.
        raise stream.error
