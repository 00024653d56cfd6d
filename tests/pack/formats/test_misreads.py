"""Files that could pass for another order are read as they are meant, or refused."""

# ruff: noqa: RUF001

import openpyxl
import pytest
import xlwt

from tests.pack.formats.test_orders import workbook
from worldbatch import InputError
from worldbatch.pack.formats import read_orders
from worldbatch.pack.formats.headers import ColumnMap

TWO_ROWS = "Item,L,W,H,Qty,Weight\na,4,3,2,2,10\nb,5,3,2,3,30\n"


@pytest.fixture
def read(tmp_path):
    def read(text, columns=""):
        (path := tmp_path / "order.csv").write_text(text, encoding="utf-8-sig")
        (order,) = read_orders(path, columns=ColumnMap.parse(columns))
        return order

    return read


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("L,W,H,Qty,UoM\n4,3,2,2,pcs\n4,3,2,25,kg", "could count 'kg'"),
        ("L,W,H,Qty,UoM,Weight (kg)\n4,3,2,25,kg,1", "'UoM' holds sizes or their units"),
        ("L (cm),W,H,Qty,UoM\n4,3,2,100,m", "could be in cm or m"),
        ("L,Unit,W,Unit,H,Unit\n1.2,m,80,cm,50,cm", "could be in cm or m"),
        ("L,W,H,Weight (kg),Weight unit\n4,3,2,500,g", "could be in g or kg"),
        ("L,W,H,Ctns,Pcs/ctn,Unit weight\n4,3,2,2,24,0.5", "the weight of one piece"),
        (f"{TWO_ROWS},9,6,4,5,", "row 4: it could be a total"),
        (f"{TWO_ROWS}Pallet total,120,80,100,5,", "row 4: it could be a total"),
        (f"{TWO_ROWS}Grand total,9,6,4,7,", "row 4: it could be a total"),
        (f"{TWO_ROWS}Total,5,3,2,1,", "row 4: it could be a total"),
        (f"{TWO_ROWS}\nTotal,,,,,40", "the file's total"),
        ("Item,L,W,H,Qty\na,-,-,-,2\nb,5,3,2,3", "row 2, column 'L'"),
        ('L,W,H,Qty\n4,3,2,"2,000"', "could be 2 or 2000"),
        ("Item,L,W,H\nbox w/, lid,12,10,3/4\nb,12,10,4", "beyond the header"),
        ("L,W,H,Stackable\n4,3,2,✓\n4,3,2,x", "both ticks and x"),
        ("L,W,H,Handling\n4,3,2,Stackable - no", "does not say how"),
        ("L,W,H,Handling\n4,3,2,Do not lay flat", "is none of fragile"),
        ("L,W,H,Notes\n4,3,2,Keep vertical", "which is not read"),
        ("Item,L,W,H\nVase - nicht stapeln,4,3,2", "titled Fragile"),
        ("Item,L,W,H\nCake don't double stack,4,3,2", "titled Fragile"),
        ("Item,L,W,H\n花瓶（易碎）,4,3,2", "titled Fragile"),
        ("Item,L,W,H\nTV do not tilt,4,3,2", "titled Upright"),
        ("Item,L,W,H,Max load\nVase FRAGILE,4,3,2,\ntin,4,3,2,5", "titled Fragile"),
        ("L,W,H,Cartons per SKU\n4,3,2,12", "holds numbers"),
        ("L,W,H,No.\n4,3,2,4\n4,3,2,12", "holds numbers"),
        ("Order,L,W,H\n4.50012E+11,4,3,2", "has lost digits"),
    ],
)
def test_a_table_with_two_readings_is_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_subtotals_that_add_up_the_sides_are_no_boxes(read):
    rest = "Subtotal,9,6,4,5,\nc,1,1,1,1,1\nSubtotal,1,1,1,1,\nTotal,10,7,5,6,"
    assert [box.name for box in read(TWO_ROWS + rest).boxes] == list("aabbbc")


def test_a_box_named_total_may_have_the_size_of_the_one_above(read):
    assert len(read("Item,L,W,H,Qty\nColgate Max,4,3,2,2\nColgate Total,4,3,2,3").boxes) == 5


@pytest.mark.parametrize("title", ["Dimensions (H, W, D)", "Size (H cm x W cm x D cm)"])
def test_a_title_names_the_height_whatever_parts_its_letters(read, title):
    assert read(f"Item;{title}\nfridge;185 x 60 x 65").boxes[0].size == (60, 65, 185)


@pytest.mark.parametrize(
    "text",
    [
        ",,Total\nSize,Qty,Weight\n4x3x2,4,20",
        ",,,,Total,Volume m3\nL,W,H,Qty,Weight,CBM\n4,3,2,4,20,0.1",
    ],
)
def test_total_over_weight_is_the_weight_of_a_row(read, text):
    assert read(text).boxes[0].weight == 5


def test_a_row_of_units_may_stand_above_the_header(read):
    order = read(",in,in,in,lb\nItem,L,W,H,Weight\na,4,3,2,4")
    assert (order.length_unit, order.weight_unit) == ("in", "lb")


def test_a_column_beyond_the_header_may_be_given_by_number(read):
    assert read("Item,L,W\na,1,2,3", "4=height").boxes[0].size == (1, 2, 3)
    assert read("Item,L,W,H\n,cm,cm,cm\na,1,2,3,x", "5=fragile").boxes[0].max_load == 0


@pytest.mark.parametrize("suffix", ["xlsx", "xls"])
def test_a_number_that_is_struck_through_is_refused(tmp_path, suffix):
    if suffix == "xls":
        sheet = (book := xlwt.Workbook()).add_sheet("boxes")
        for position, title in enumerate("LWH"):
            sheet.write(0, position, title)
            sheet.write(1, position, 1, xlwt.easyxf("font: struck_out on"))
    else:
        sheet = (book := openpyxl.Workbook()).active
        sheet.append(list("LWH"))
        sheet.append([1, 1, 1])
        sheet["A2"].font = openpyxl.styles.Font(strike=True)
    book.save(path := tmp_path / f"order.{suffix}")
    with pytest.raises(InputError, match="2 is struck through"):
        read_orders(path)


@pytest.mark.parametrize("shown", ['0" in"_)', '# ?/?\\"'])
def test_a_padded_or_fractional_format_shows_its_unit(tmp_path, shown):
    sheet = (book := openpyxl.Workbook()).active
    sheet.append(["L (mm)", "W", "H"])
    for position in 1, 2, 3:
        sheet.cell(2, position, 10).number_format = shown
    book.save(path := tmp_path / "order.xlsx")
    assert read_orders(path)[0].boxes[0].size == (254, 254, 254)


@pytest.mark.parametrize("row", [["tin", "4x3x2", 5], ["tin", "4", "3", "2"]])
def test_a_sheet_with_sizes_as_text_is_not_passed_over(tmp_path, row):
    path = workbook(tmp_path / "a.xlsx", north=[list("LWH"), [1, 1, 1]], south=[row])
    with pytest.raises(InputError, match=r"sheet 'south'.*--sheet"):
        read_orders(path)


@pytest.mark.parametrize(
    ("remark", "units"),
    [
        ('"All dimensions are in inches, weights in lb"', ("in", "lb")),
        ("Maße in cm", ("cm", "")),
        ("Dimensions (in)", ("in", "")),
        ("Units: mm", ("mm", "")),
        ("Shirts in size M", ("", "")),
        ("Sizes in stock", ("", "")),
    ],
)
def test_a_remark_above_or_beneath_the_table_gives_its_units(read, remark, units):
    for text in f"{remark}\n\n{TWO_ROWS}", f"{TWO_ROWS}\n{remark}\n":
        order = read(text)
        assert (order.length_unit, order.weight_unit) == units


def test_remarks_with_two_units_are_refused(read):
    with pytest.raises(InputError, match="remarks name cm and mm"):
        read(f"Lengths in cm\nDimensions in mm\n\n{TWO_ROWS}")
