"""Reading, validating and writing a study directory."""

from nbperc.comparison.store.directory import (
    FORMAT_VERSION,
    RESERVED_NAMES,
    StudyStore,
    check_output_directory,
    encode_records,
)

__all__ = ["FORMAT_VERSION", "RESERVED_NAMES", "StudyStore", "check_output_directory", "encode_records"]
