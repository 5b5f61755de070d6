"""Write Excel files for tests."""

from datetime import datetime

import xlsxwriter


def write_workbook(path, *sheets):
    """Write an .xlsx file and return `path`.

    Args:
        path: The file to create.
        *sheets: Each a list of rows, in which None is a blank cell.
    """
    options = {"default_date_format": "yyyy-mm-dd hh:mm:ss.000", "in_memory": True}
    with xlsxwriter.Workbook(path, options) as workbook:
        # A fixed creation date makes the bytes reproducible.
        workbook.set_properties({"created": datetime(2021, 2, 3)})
        for rows in sheets:
            sheet = workbook.add_worksheet()
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)
    return path
