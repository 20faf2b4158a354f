"""Read a file of any supported format. The format is detected from the content, because extensions are unreliable."""

import io
import zipfile
from collections.abc import Callable
from pathlib import Path

from nbperc.tables import limits
from nbperc.tables.formats import arff_files, arrays, benchmark_files
from nbperc.tables.formats.delimited import read_delimited
from nbperc.tables.formats.text import TextBuffer, read_bytes
from nbperc.tables.formats.workbook import read_workbook
from nbperc.tables.sheet import Dialect, Sheet

# Error messages by file signature.
_UNSUPPORTED_FORMATS = {
    b"\xd0\xcf\x11\xe0": "is a legacy .xls or password-protected workbook. Save it as .xlsx or CSV",
    b"MATLAB 7.3": "is in MATLAB's format 7.3. Save it with save(..., '-v7')",
    b"\x89HDF": "is HDF5. Save the table as CSV or .npz",
    b"PAR1": "is Parquet. Save the table as CSV or .npz",
    b"\x89PNG": "is not text, but a PNG image",
    b"\xff\xd8\xff": "is not text, but a JPEG image",
    b"%PDF": "is a PDF. Save the table as CSV or .xlsx",
    b"\x1f\x8b": "is compressed. Decompress it first",
    b"BZh9": "is compressed. Decompress it first",
    b"\xfd7zXZ": "is compressed. Decompress it first",
    b"# Created by Octave": "is in Octave's text format. Save it with save -v7",
    b'[{"': "is JSON. Save the table as CSV",
    b'{"': "is JSON. Save the table as CSV",
    b"<!DOCTYPE": "is HTML. Save the table as CSV",
}


def read_sheet(path: str | Path, dialect: Dialect) -> Sheet:
    label, file_path = str(path), Path(path).expanduser()
    content = read_bytes(file_path)
    for signature, message in _UNSUPPORTED_FORMATS.items():
        if content.startswith(signature):
            raise ValueError(f"{label} {message}.")
    if content.startswith(b"PK\x03\x04"):
        return _run_binary_reader(label, lambda: _read_archive(content, label, dialect))
    if content.startswith(b"\x93NUMPY"):
        return _run_binary_reader(label, lambda: arrays.read_numpy(content, label, dialect.expected))
    if content.startswith(b"MATLAB 5") or (label.lower().endswith(".mat") and b"\0" in content[:20]):
        return _run_binary_reader(label, lambda: arrays.read_matlab(content, label, dialect.expected))
    text = TextBuffer.from_bytes(content, file_path, label, dialect.encoding)
    reader = None
    if not dialect.delimiter and not dialect.header:
        reader = arff_files.read_arff if arff_files.is_arff(text) else benchmark_files.find_reader(text, dialect)
    sheet = reader(str(text), label) if reader else read_delimited(text, dialect)
    if text.source_encoding == "cp1252" and not dialect.encoding:
        sheet.notes.append("Read the text as Windows-1252. If characters are wrong, specify --encoding.")
    return sheet


def _read_archive(content: bytes, label: str, dialect: Dialect) -> Sheet:
    members = zipfile.ZipFile(io.BytesIO(content)).infolist()
    limits.check_size(label, sum(member.file_size for member in members))
    if any(member.filename == "xl/workbook.xml" for member in members):
        return read_workbook(content, label, dialect)
    if all(member.filename.endswith(".npy") for member in members):
        return arrays.read_numpy(content, label, dialect.expected)
    raise ValueError(f"{label} is a zip archive, but neither .xlsx nor .npz. Extract it, or save it as one of those.")


def _run_binary_reader(label: str, reader: Callable[[], Sheet]) -> Sheet:
    """Call `reader`, and convert a library's exception into a ValueError that names the file."""
    try:
        return reader()
    except Exception as error:  # The libraries raise many exception types for a corrupt file.
        if isinstance(error, ValueError | MemoryError) and label in str(error):
            raise
        raise ValueError(f"{label} is corrupt or truncated: {error or type(error).__name__}") from error
