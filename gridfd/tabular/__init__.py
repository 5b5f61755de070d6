"""The reader of CSV files and workbooks: decoding, cells, header rows, numbers and timestamps."""
