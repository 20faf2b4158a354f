import pandas as pd

from nbperc.tables.column import ColumnType
from nbperc.tables.files import read_sheet
from nbperc.tables.sheet import Dialect


def read_frame(path):
    """Return every column of a file as numbers or text, without assigning input and target roles."""
    sheet = read_sheet(path, Dialect())
    numeric_types = ColumnType.NUMERIC, ColumnType.EMPTY
    frame = pd.DataFrame(
        {column.name: column.numbers if column.data_type in numeric_types else column.texts for column in sheet.columns}
    )
    frame.attrs["has_header"] = sheet.has_header
    return frame
