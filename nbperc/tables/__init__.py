"""Read users' files into inputs and targets.

`files` reads any supported format into a `Sheet` of named columns, `roles` selects the input and target columns, and
a `Schema` encodes them as numbers, identically for the training file and for every later file.
"""

from nbperc.tables.model_inputs import read_inputs
from nbperc.tables.table import Table, read_table
from nbperc.utils.csv_writer import as_csv

__all__ = ["Table", "as_csv", "read_inputs", "read_table"]
