import itertools
import json
import subprocess
import sys

import openpyxl
import pytest
import xlwt

from worldbatch import InputError
from worldbatch.pack.boxes import THIS_SIDE_UP, Box
from worldbatch.pack.formats import read_orders

HEADER = ["name", "length", "width", "height", "quantity", "weight", "this side up", "max load"]
ROWS = [
    ["Café crème, groß", 1200, 400.5, 250, 2, 6.296, "yes", 40],
    ["Müsli für Gäste", 600, 400, 220.25, 1, 12.5, "no", ""],
]
BOXES = [Box((1200, 400.5, 250), 6.296, THIS_SIDE_UP, 40, name=ROWS[0][0])] * 2 + [
    Box((600, 400, 220.25), 12.5, name=ROWS[1][0])
]


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "order"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_orders(path, **options)

    return read


def text_of(rows, separator=",", mark=".", end="\n"):
    def cell(value):
        text = value if isinstance(value, str) else str(value).replace(".", mark)
        return f'"{text}"' if separator in text else text

    return "".join(separator.join(map(cell, row)) + end for row in rows)


def workbook(path, merge=(), hidden=(), **sheets):
    """Write an .xlsx file, or an .xls one. Rows are hidden by their number."""
    if path.suffix == ".xls":
        return old_workbook(path, hidden, sheets)
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for cells in merge:
            sheet.merge_cells(cells)
        for number in hidden:
            sheet.row_dimensions[number].hidden = True
    book.save(path)
    return path


def old_workbook(path, hidden, sheets):
    book = xlwt.Workbook()
    for name, rows in sheets.items():
        sheet = book.add_sheet(name)
        for index, values in enumerate(rows):
            row = sheet.row(index)
            row.hidden = index + 1 in hidden
            for place, value in enumerate(values):
                (row.set_cell_error if value == "#REF!" else row.write)(place, value)
    book.save(path)
    return path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(("separator", "mark"), list(itertools.product(",;\t", ".,")))
def test_an_order_as_people_save_it_reads_like_a_clean_one(read, encoding, separator, mark):
    untidy = [
        ["Delivery of 3 May, dock 2"],
        [],
        HEADER[::-1],
        ROWS[0][::-1],
        [""] * 8,
        ROWS[1][::-1],
    ]
    for rows, end in (([HEADER, *ROWS], "\n"), (untidy, "\r\n")):
        (order,) = read(text_of(rows, separator, mark, end).encode(encoding))
        assert order.boxes == BOXES


@pytest.mark.parametrize(
    "header",
    [
        "Item,L,W,H,Qty,Wt,Upright,Load on top",
        "SKU,Length (mm),Width [mm],height/mm,No. of boxes,Gross weight in kg,This way up?,MaxLoad",
        "article,box_length_mm,box_width_mm,box_height_mm,pcs,kg,this_side_up,max_load_on_top_kg",
        "Artikel,Länge,Breite,Höhe,Menge,Gewicht,keep upright,Stack load (kg)",
        "Description,Depth,Width,Height,Count,Mass,Upright,Max top load",
        "Item #,Lmm,Wmm,Hmm,CTNS,Weight (kg/box),This side up Y/N,Max load (kg) on top",
        "Name,Length mm (outer),Width (W),Height (in mm),Qty,Weight per box (kg),Side up,Max load",
        "Art.-Nr.,L,B,H,Anzahl Kartons,Gewicht/Karton (kg),Upright,Auflast",
        "Produit,Longueur,Largeur,Hauteur,Nombre de colis,G.W./ctn (kg),Upright,Max load",
        "Nome,Lunghezza,Larghezza,Altezza,Quantità,kg/pc,Upright,Max load (optional)",
        "Désignation,L (''),W (\u2033),H (in),Stück,Net weight,Upright only,Auflast",
    ],
)
def test_headers_may_be_spelled_in_many_ways(read, header):
    assert read(f"{header}\n{text_of(ROWS)}")[0].boxes == BOXES


@pytest.mark.parametrize(
    "text",
    [
        "L (mm),W (cm),H (in),Weight (kg),Max load (g)\n1200,12.7,10,2,1500",
        "L,W,H,Weight,Max load\nmm,cm,in,kg,g\n1200,12.7,10,2,1500",
        "L;W;H;Weight;Max load\n1 200 mm;12,7cm;0,254 m;2kg;1.500,0 g",
        "L,W,H,Size unit,Weight,Weight unit,Max load,UoM\n1200,127,254,mm,2,kg,1.5,pcs",
        "Item,Dimensions (mm),,,Weight (kg),Max load (g)\n,L,W,H\n,1200,127,254,2,1500",
    ],
)
def test_units_are_converted_exactly_to_the_first(read, text):
    (order,) = read(text)
    assert (order.length_unit, order.weight_unit) == ("mm", "kg")
    assert order.boxes == [Box((1200, 127, 254), 2, max_load=1.5, name="box 1")]


def test_rows_are_gathered_by_order_and_a_total_is_no_box(read, caplog):
    orders = read("order,l,w,h,colour\n007,1,1,1,red\nB,2,2,2,\n007,3,3,3,\nTotal,6,6,6,")
    assert [(order.id, len(order.boxes)) for order in orders] == [("007", 2), ("B", 1)]
    assert caplog.messages == [
        "rows taken for totals, not for boxes: 5",
        "columns not used: 'colour'",
    ]


@pytest.mark.parametrize("name", ["Größe", "½ box", "Bob\u2019s \u2013 €5"])
def test_a_short_file_from_windows_keeps_its_names(read, name):
    assert read(f"Name;L;W;H\n{name};1;2;3\n".encode("cp1252"))[0].boxes[0].name == name


def test_a_title_that_gives_another_size_lends_no_unit(read):
    assert read("Pallet size 1.2 m\nl,w,h\n40,30,20")[0].length_unit == ""


def test_a_box_named_total_is_still_a_box(read):
    (order,) = read("name,brand,l,w,h\ntin,,4,3,2\nTotal weight:,,,,\noil,Total,9,9,9")
    assert [box.name for box in order.boxes] == ["tin", "oil"]


def test_what_is_inside_a_box_is_not_its_quantity_or_weight(read):
    (order,) = read("l,w,h,Pcs/carton,Qty (per box),Net weight,Gross weight\n1,1,1,24,24,4,5")
    assert [box.weight for box in order.boxes] == [5]


def test_a_weight_that_is_left_out_is_unknown_and_not_0(read, caplog):
    (order,) = read("l,w,h,weight\n1,1,1,0\n1,1,1,\n1,1,1,n/a")
    assert [box.weight for box in order.boxes] == [0, None, None]
    assert caplog.messages == ["rows without a weight: 3, 4"]


def test_the_weight_of_a_whole_row_is_shared_unless_each_box_has_its_own(read):
    for header, weight in ("Net weight", 2.5), ("Weight", 2.48):
        (order,) = read(f"l,w,h,qty,Total weight (kg),{header}\n1,1,1,4,10,2.48")
        assert [box.weight for box in order.boxes] == [weight] * 4


def test_nothing_may_rest_on_a_box_that_is_not_stackable(read):
    (order,) = read("l,w,h,max load,Stackable?\n1,1,1,5,no\n1,1,1,5,yes\n1,1,1,,yes")
    assert [box.max_load for box in order.boxes] == [0, 5, None]


@pytest.mark.parametrize(
    "text",
    [
        "Item,Dimensions (cm)\ntin,40x30x20.5",
        "Item;Carton size\ntin;40 \xd7 30 \xd7 20,5 cm",
        "Item,L x W x H (cm)\ntin,400*300*205mm",
        "Item,Size (HxWxD) in cm\ntin,20.5 x 40 x 30",
    ],
)
def test_one_cell_may_hold_all_three_sides(read, text):
    (order,) = read(text.encode("utf-8-sig"))
    assert (order.length_unit, order.boxes) == ("cm", [Box((40, 30, 20.5), name="tin")])


@pytest.mark.parametrize("end", ["Zwischensumme,,,,5", "A-7 Total,,,,5", ",,,,5", "\nPage 1 of 1"])
def test_totals_and_notes_beneath_a_table_are_passed_over_with_a_warning(read, caplog, end):
    assert len(read(f"name,l,w,h,qty\ntin,1,1,1,2\njar,2,2,2,3\n{end}")[0].boxes) == 5
    assert "not for boxes" in caplog.text


def test_cells_may_be_in_words(read):
    (order,) = read("l,w,h,qty,upright,max load\n1,1,1,2 pcs,Sí,no limit\n1,1,1,1x,N/A,3")
    upright = Box((1, 1, 1), vertical=THIS_SIDE_UP, name="box 1")
    assert order.boxes == [upright, upright, Box((1, 1, 1), max_load=3, name="box 2")]


def test_quotes_may_hold_a_line_break_or_stand_in_a_name(read):
    (order,) = read('name,l,w,h\n"two\nlines",1,1,1\n24" screen,1,1,1\n"Big" tin,1,1,1\n')
    assert [box.name for box in order.boxes] == ["two\nlines", '24" screen', "Big tin"]


@pytest.mark.parametrize("side", ["12 1/2", "12-1/2", "12½", '12 1/2"', "12 ½ in", "12 8/16"])
def test_inches_may_have_a_fraction(read, side):
    (order,) = read(f"L (in);W (in);H (in)\n{side};3/4;8 3/8".encode("utf-8-sig"))
    assert order.boxes[0].size == (12.5, 0.75, 8.375)


@pytest.mark.parametrize(
    ("cell", "name"), [(r'"TV 24\", black"', 'TV 24", black'), ("'tin, red'", "tin, red")]
)
def test_the_whole_dialect_is_followed(read, cell, name):
    assert read(f"name,l,w,h\n{cell},1,2,3\n")[0].boxes == [Box((1, 2, 3), name=name)]


def test_options_settle_what_the_file_leaves_open(read):
    text = "name;l;w;h\nÿ;1,200;3;4"
    assert read(text, decimal_mark=",")[0].boxes[0].size == (1.2, 3, 4)
    (order,) = read(text.encode("cp850"), decimal_mark=".", encoding="cp850")
    assert order.boxes == [Box((1200, 3, 4), name="ÿ")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Title\n\nl,w,h\n1,2,3\n\n1,0,3", "row 6, column 'w': expected a size above 0"),
        ("l,w,h\n1,2,-3", "row 2, column 'h': -3 is negative"),
        ("l,w,h\nbig,2,3", "row 2, column 'l': 'big' is not a number"),
        ("l,w,h\n1,nan,3", "row 2, column 'w': 'nan' is not a number"),
        ("l,w,h\n1,2,3\n1,2", "row 3, column 'h': .* nothing"),
        ("l,w,h\n1,2,3kg", "row 2, column 'h': '3kg' is not a number"),
        ("l,w,h\n1,2,3\n1,5,2,3", "beyond the header in row 3"),
        ("l,w,h\n1,2,3\n1,2,40/32", "'40/32' is not a number"),
        ("l;w;h\n1.200;2;3", "could be 1.2 or 1200; pass --decimal"),
        ("l,w,h,qty\n1,2,3,2.5", "column 'qty': 2.5 is not a whole number"),
        ("l,w,h,qty\n1,2,3,4006381333931", "up to 100,000 boxes"),
        ("l,w,h,upright\n1,2,3,maybe", "'maybe' is neither yes nor no"),
        ("order,l,w,h\nA,1,2,3\n,1,2,3", "row 3, column 'order': it is empty"),
        ("l (mm),w (cm),h\n1,2,3", "column 'h': the table mixes mm and cm"),
        ("l,w,h,weight\n1,2,3,500 g\n1,2,3,12", "row 3, column 'weight': this has no unit"),
        ("l,w,h\n10²,2,3", "row 2, column 'l': '10²' is not a number"),
        ('l,w,h,name\n1,2,3,"tin\n1,2,3,jar\n', "row 2: a quote is opened"),
        ('name,l,w,h\n"tin,1,2,3\n"jar,1,2,3\n', "row 2: a quote is opened"),
        ("l,w,h,Weight (kg) (total)\n1,2,3,4", "the unit of"),
        ("l (ells),w,h\n1,2,3", r"unit of 'l \(ells\)'"),
        ("l,w,h,Width\n1,2,3,4", "both give the width"),
        ("l,w,size\n1,2,3", "no column for the height"),
        ("name,size\ntin,1x2x3\njar,40", "row 3, column 'size': '40' is not three sides"),
        ("name,l,w,h,qty\ntin,1,1,1,2\n,,,,3", "row 3, column 'l'"),
        ("name,l,w,h,qty\ntin,1,1,1,2\n\njar,,,,3", "row 4, column 'l'"),
        ("name,l,w,h,qty\ntin,1,1,1,2\njar,,,,", "row 3, column 'l'"),
        ('{"\\u001b[2J": {}}', r"order '\\x1b"),
        ("l,w,h\n", "no boxes"),
        ("", "empty"),
        (b"PK\x03\x04 cut short", "not readable as a workbook"),
        ('{"7": {"item_sequence": {"1": {"length/mm": 0}}}}', "order '7', item 1: .*length/mm"),
        ('{"7": {"item_seq', "truncated"),
        ("2\n1 5\n9 9 9\n1\n1 2 1 3 1 4 1 5\n", "line 5: .* the end of the file"),
        ("1\n1 5\n9 9 9\n1\n1 2 1 0 1 4 1 5\n", "line 5: a box's size"),
        ("1\n1 5\n9 9 9\n1\n1 2 1 3 1 4 1 5\n2 6\n", "line 6: there are more instances"),
    ],
)
def test_bad_input_names_its_place_and_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize("suffix", ["xlsx", "xls"])
def test_a_workbook_reads_like_csv_with_an_order_for_each_sheet(tmp_path, suffix):
    path = tmp_path / f"week.{suffix}"
    (order,) = read_orders(workbook(path, notes=[["hello"]], boxes=[["Title"], HEADER, *ROWS]))
    assert (order.id, order.boxes) == ("week", BOXES)
    orders = read_orders(workbook(path, north=[HEADER, ROWS[0]], south=[HEADER, ROWS[1]]))
    assert [(order.id, order.boxes) for order in orders] == [
        ("north", BOXES[:2]),
        ("south", BOXES[2:]),
    ]


def test_a_merged_cell_counts_in_each_row_but_makes_no_second_box(tmp_path):
    rows = [["order", "max load", "l", "w", "h"], ["A", 0, 1, 1, 1], ["", "", 2, 2, 2]]
    (order,) = read_orders(workbook(tmp_path / "a.xlsx", ["A2:A3", "B2:B3"], boxes=rows))
    assert (order.id, [box.max_load for box in order.boxes]) == ("A", [0, 0])
    rows = [["name", "l", "w", "h"], ["tin", 1, 1, 1], ["jar", "", "", ""]]
    with pytest.raises(InputError, match="row 3, column 'l'"):
        read_orders(workbook(tmp_path / "b.xlsx", ["B2:B3", "C2:C3", "D2:D3"], boxes=rows))


def test_bed_bpp_gives_the_bin_the_tolerance_and_the_order_of_arrival(read):
    sides = {"length/mm": 600, "width/mm": 400, "height/mm": 220, "weight/kg": 6.5}
    items = {str(step): {"article": f"a{step}", "sequence": step, **sides} for step in (10, 2)}
    content = {"007": {"item_sequence": items, "properties": {"target": "rollcontainer"}}}
    (order,) = read(json.dumps(content))
    assert (order.id, order.bin, order.rules.height_tolerance) == ("007", (800, 700, 2000), 5)
    assert order.boxes == [Box((600, 400, 220), 6.5, THIS_SIDE_UP, name=n) for n in ("a2", "a10")]


def test_each_thpack_instance_is_an_order(read):
    first, second = read(
        " 2\r\n 1 55\r\n 9 8 7\r\n 1\r\n 1 4 0 3 1 2 1 5\r\n 2 56\r\n 6 6 6\r\n 0\r\n"
    )
    assert (first.bin, second.id, second.boxes) == ((9, 8, 7), "2", [])
    assert first.boxes == [Box((4, 3, 2), vertical=(False, True, True), name="1")] * 5


def test_a_csv_file_needs_no_workbook_library(tmp_path):
    (path := tmp_path / "order.csv").write_text("l,w,h\n1,2,3\n")
    program = """
import sys
sys.modules.update(openpyxl=None, xlrd=None)
from worldbatch.pack.formats import read_orders
assert read_orders(sys.argv[1])[0].boxes
"""
    subprocess.run([sys.executable, "-c", program, path], check=True, timeout=600)
