"""Excel workbooks, as bytes."""

import io
import zipfile

from openpyxl import Workbook

SHEET = "xl/worksheets/sheet1.xml"


def workbook(**sheets):
    """Each sheet is a list of rows. A cell is a value, or a value with its number format."""
    book = Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for number, row in enumerate(rows, 1):
            for column, cell in enumerate(row, 1):
                if isinstance(cell, tuple):
                    sheet.cell(number, column, cell[0]).number_format = cell[1]
                else:
                    sheet.cell(number, column, cell)
    book.save(saved := io.BytesIO())
    return saved.getvalue()


def edited(data, member, old, new):
    """With one piece of one member's XML replaced."""
    saved = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(data)) as before,
        zipfile.ZipFile(saved, "w", zipfile.ZIP_DEFLATED) as after,
    ):
        assert old in before.read(member)
        for name in before.namelist():
            xml = before.read(name)
            after.writestr(name, xml.replace(old, new, 1) if name == member else xml)
    return saved.getvalue()
