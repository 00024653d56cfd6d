"""What could change a count, a weight or a box's safety is understood, or refused by name."""

import openpyxl
import pytest
import xlsxwriter

from tests.pack.formats.test_orders import workbook
from worldbatch import InputError
from worldbatch.pack.boxes import THIS_SIDE_UP, Box
from worldbatch.pack.formats import read_orders
from worldbatch.pack.formats.headers import ColumnMap


@pytest.fixture
def read(tmp_path):
    def read(text, columns="", **options):
        (path := tmp_path / "order.csv").write_text(text, encoding="utf-8-sig")
        (order,) = read_orders(path, columns=ColumnMap.parse(columns), **options)
        return order.boxes

    return read


@pytest.mark.parametrize(
    ("titles", "cells", "message", "columns", "count", "weight"),
    [
        ("Amount", "25", "'Amount' holds numbers", "amount=ignore", 1, None),
        ("Määrä", "12", "'Määrä' holds numbers", "MÄÄRÄ=quantity", 12, None),
        ("Qty,Kartony", "240,10", "'Kartony' holds numbers", "Kartony=quantity", 10, None),
        ("Qty,Qty cartons", "240,10", "both give the quantity", "5=quantity", 10, None),
        ("Qty (kg)", "24", "holds numbers", "Qty (kg)=weight", 1, 24),
        ("Carton", "7", "'Carton' holds numbers", "Carton=quantity", 7, None),
        ("Qty,Pcs/ctn", "48,24", "could count pieces", "Qty=quantity", 48, None),
        ("Qty,UoM", "3,dozen", "could count 'dozen'", "Qty=quantity", 3, None),
        ("", "7", "4 .untitled. holds numbers", "4=quantity", 7, None),
        ("무게", "2 kg", "'무게' holds numbers", "무게=weight", 1, 2),
        ("Qty,G.W. (kg)", "4,20", "each box or of a whole row", "G.W. (kg)=total_weight", 4, 5),
        ("Qty,Net weight,Weight", "4,18,20", "packing lists", "Weight=weight", 4, 20),
        ("Qty,Weight (kg)", "4,400", "denser than steel", "5=total weight", 4, 100),
        ("Qty,Weight", "4,20\nTotal,,,4,20", "the file's total", "Weight=total_weight", 4, 5),
        ("Qty,Weight,Total weight", "4,2,10", "10 is not 4 times", "6=ignore", 4, 2),
        ("Kruche", "tak", "'Kruche' holds ticks", "*=ignore", 1, None),
        ("Top only", "x", "holds ticks", "Top only=fragile", 1, None),
        ("Item", "Vase (FRAGILE)", "says 'Vase .FRAGILE.' in row 2", "Item=name", 1, None),
        ("Max load value", "5", "holds numbers", "4=max_load", 1, None),
        ("Notes", "Keep upright!", "says 'Keep upright!' in row 2", "notes=ignore", 1, None),
    ],
)
def test_a_doubtful_column_is_named_and_the_flag_settles_it(
    read, titles, cells, message, columns, count, weight
):
    text = f"L (cm),W (cm),H (cm),{titles}\n40,30,20,{cells}\n"
    with pytest.raises(InputError, match=f"{message}.*--columns"):
        read(text)
    assert [box.weight for box in read(text, columns)] == [weight] * count


def test_columns_without_bearing_on_the_plan_need_no_flag(read):
    header = "No.,Item,l,w,h,Ctns,Pcs/ctn,G.W.,Unit price,Amount,CBM,EAN,Ref,Due,Colour"
    rows = [f"{n},tin,1,1,1,2,24,5,9.5,19,0.1,40063813,007,1.2.2026,red" for n in (1, 2)]
    boxes = read("\n".join([header, *rows, ",Total,,,,4,,20"]))
    assert [box.weight for box in boxes] == [5] * 4


def test_a_price_is_no_quantity(read):
    assert len(read("l,w,h,Amount (USD)\n1,1,1,250")) == 1


def test_an_empty_quantity_is_not_guessed(read):
    with pytest.raises(InputError, match=r"row 3, column 'qty'.*--default-quantity"):
        read(text := "l,w,h,qty\n1,1,1,2\n1,1,1,")
    assert [len(read(text, default_quantity=each)) for each in (0, 1)] == [2, 3]


@pytest.mark.parametrize(
    ("title", "cells", "limits"),
    [
        ("Fragile", ["yes", "no", ""], [0, None, None]),
        ("Fragile", ["FRAGILE", ""], [0, None]),
        ("Stackable", ["x", ""], [None, 0]),
        ("Stackable", ["no", ""], [0, None]),
        ("Stackable", ["", ""], [None, None]),
    ],
)
def test_a_blank_is_the_opposite_of_what_its_column_marks(read, title, cells, limits):
    boxes = read("\n".join([f"l,w,h,{title}", *(f"1,1,1,{cell}" for cell in cells)]))
    assert [box.max_load for box in boxes] == limits


def test_a_blank_permission_among_yes_and_no_is_refused(read):
    with pytest.raises(InputError, match="row 4, column 'Stackable': it is empty"):
        read("l,w,h,Stackable\n1,1,1,yes\n1,1,1,no\n1,1,1,")


def test_a_box_that_may_not_rotate_stays_as_it_is(read):
    boxes = read("l,w,h,rotate_allowed,tiltable\n1,2,3,false,yes\n1,2,3,true,no\n1,2,3,true,yes")
    assert [box.orientations() for box in boxes] == [[0], [0, 1], [0, 1, 2, 3, 4, 5]]


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("tea;40;30;25;2;是", "name,length cm,width cm,height cm,quantity,upright"),
        ("Dock A\na;b;c;d;e;f\ntea;40;30;25;2;x", "name,length,width,height,quantity,upright"),
        ("tea;9;40x30x25;2;x", "name,,size,quantity,upright"),
        (
            "品名;长 (cm);宽 (cm);高 (cm);箱数;向上\ntea;40;30;25;2;是",
            "品名=name,长 (cm)=length,宽 (cm)=width,高 (cm)=height,箱数=quantity,向上=upright",
        ),
        ("name;Pituus, cm;w;h;qty;upright\ntea;40;30;25;2;x", '"Pituus, cm=length"'),
    ],
)
def test_columns_are_mapped_in_any_language_or_without_a_header(read, text, columns):
    assert read(text, columns) == [Box((40, 30, 25), None, THIS_SIDE_UP, name="tea")] * 2


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("Qtty=quantity", "no column is titled 'qtty'"),
        ("qty=quantty", "did you mean 'quantity'"),
        ("qty=quantity kg", "quantity cannot be in kg"),
        ("Length, cm=length", "put its whole entry in quotes"),
        ("*=name", "to ignore them"),
    ],
)
def test_a_wrong_map_is_named(read, columns, message):
    with pytest.raises(InputError, match=message):
        read("l,w,h,qty\n1,1,1,1", columns)


def test_a_column_that_a_map_leaves_out_is_still_doubted(read):
    with pytest.raises(InputError, match=r"column 4 \(untitled\) holds numbers"):
        read("1;2;3;12\n1;2;3;5", "length,width,height")


HEADER = ["l", "w", "h", "qty", "max load"]


@pytest.mark.parametrize("suffix", ["xlsx", "xls"])
def test_hidden_rows_are_included_or_skipped_only_as_told(tmp_path, suffix):
    path = workbook(tmp_path / f"a.{suffix}", hidden=[3], s=[HEADER, [1, 1, 1, 4], [2, 2, 2, 60]])
    with pytest.raises(InputError, match="filtered out: 3; pass --hidden-rows"):
        read_orders(path)
    counts = [len(read_orders(path, hidden_rows=each)[0].boxes) for each in ("skip", "include")]
    assert counts == [4, 64]


@pytest.mark.parametrize(
    ("suffix", "cell", "message"),
    [
        ("xlsx", "#N/A", "E2 holds the error '#N/A'"),
        ("xls", "#REF!", "E2 holds the error '#REF!'"),
        ("xlsx", "=1-1", "E2 is a formula that was saved without its value"),
    ],
)
def test_a_cell_without_a_value_is_named(tmp_path, suffix, cell, message):
    for title in "max load", "upright", "order", "unheard of":
        path = workbook(tmp_path / f"a.{suffix}", s=[[*HEADER[:4], title], [1, 1, 1, 1, cell]])
        with pytest.raises(InputError, match=message):
            read_orders(path)


def test_a_formula_counts_only_with_a_real_result(tmp_path):
    def saved(*result):
        with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
            sheet = book.add_worksheet()
            sheet.write_row(0, 0, HEADER)
            sheet.write_row(1, 0, [1, 1, 1])
            sheet.write_formula(1, 3, "=2*3", None, *result)
        return path

    assert len(read_orders(saved(6))[0].boxes) == 6
    with pytest.raises(InputError, match="D2 is a formula"):
        read_orders(saved())


def test_a_merged_quantity_is_refused(tmp_path):
    path = workbook(tmp_path / "a.xlsx", ["D2:D3"], s=[HEADER, [1, 1, 1, 5], [2, 2, 2]])
    with pytest.raises(InputError, match="row 3, column 'qty': it is merged"):
        read_orders(path)


def test_a_sheet_of_numbers_without_a_header_is_not_passed_over(tmp_path):
    path = workbook(tmp_path / "a.xlsx", north=[HEADER, [1, 1, 1, 2]], south=[[1, 1, 1, 9]])
    with pytest.raises(InputError, match=r"sheet 'south'.*--sheet"):
        read_orders(path)
    assert len(read_orders(path, sheet="north")[0].boxes) == 2
    book = openpyxl.load_workbook(path)
    book["south"].sheet_state = "hidden"
    book.save(path)
    assert len(read_orders(path)[0].boxes) == 2
