"""Order files that are damaged or too large give orders or an `InputError`, and nothing else."""

import contextlib
import io
import json
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.fuzzing import damaged_bytes, damaged_tree, run_capped
from tests.pack.formats.test_orders import HEADER, ROWS, text_of, workbook
from worldbatch import InputError
from worldbatch.pack.formats import MAX_FILE_BYTES, read_orders
from worldbatch.pack.formats.headers import ColumnMap
from worldbatch.pack.formats.units import LENGTHS, parse_amount

TEXTS = {
    "plain": text_of([HEADER, *ROWS]),
    "untidy": "Dock 2\n;Size (cm);;\nItem;L;W;H;Total weight\n;;;;kg\ntin;1,5;2 mm;3;4\nTotal;;;;4",
    "one cell": "order,HxWxD,qty,stackable\nA,1x2x3 cm,2 pcs,no\nB,4x5x6 in,1,\n\nPage 1",
    "stops": "name,L,W,H,Drop no\na,1,2,3,Stop 2\nb,4,5,6,1st\n",
    "marks": "Page 1\n,,,,Total\nItem,L,W,H,Weight,Handling\n-----\n"
    "a,5'6\",2',3 in,4,Fragile; no tilt\n",
    "thpack": "2\n1 5\n9 9 9\n1\n1 2 1 3 1 4 1 5\n2 6\n9 9 9\n1\n1 2 0 3 0 4 1 5\n",
}
ITEM = {"length/mm": 6, "width/mm": 4, "height/mm": 2, "weight/kg": 1, "sequence": 1}
BED_BPP = {"7": {"item_sequence": {"1": ITEM, "2": ITEM}, "properties": {"target": "euro-pallet"}}}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("orders") / "order"


def read_or_refuse(path, content, **options):
    path.write_bytes(content)
    try:
        orders = read_orders(path, **options)
        sides = [side for order in orders for box in order.boxes for side in box.size]
        assert 0 < min(sides) <= max(sides) <= 1e12
    except InputError as error:
        assert str(error).isprintable()  # noqa: PT017


def with_sheet(book, change):
    """Return a workbook's bytes, with its sheet's XML changed."""
    with zipfile.ZipFile(book) as old, zipfile.ZipFile(file := io.BytesIO(), "w", 8) as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if "worksheets" in name else old.read(name))
    return file.getvalue()


@pytest.mark.fuzz
@pytest.mark.parametrize("kind", TEXTS)
@given(data=st.data())
def test_damaged_text_is_read_or_refused(path, kind, data):
    read_or_refuse(path, data.draw(damaged_bytes(TEXTS[kind].encode())))


@pytest.mark.fuzz
@given(damaged_tree(BED_BPP))
def test_damaged_bed_bpp_is_read_or_refused(path, tree):
    read_or_refuse(path, json.dumps(tree).encode())


@pytest.mark.fuzz
@given(st.data())
def test_a_damaged_workbook_is_read_or_refused(path, data):
    book = io.BytesIO(workbook(path, ["A2:A3"], boxes=[HEADER, *ROWS]).read_bytes())
    read_or_refuse(path, data.draw(damaged_bytes(book.getvalue())))
    read_or_refuse(path, with_sheet(book, lambda xml: data.draw(damaged_bytes(xml))))


@pytest.mark.fuzz
@given(st.data())
def test_a_damaged_xls_workbook_is_read_or_refused(path, data):
    book = workbook(path.with_suffix(".xls"), hidden=[9], boxes=[HEADER, *ROWS]).read_bytes()
    read_or_refuse(path, data.draw(damaged_bytes(book)))


@pytest.mark.fuzz
@given(damaged_bytes(b'name,length cm,"width=width",4=height,weight=total_weight kg,*=ignore'))
def test_a_damaged_column_map_is_followed_or_refused(path, text):
    with contextlib.suppress(InputError):
        columns = ColumnMap.parse(text.decode(errors="replace"))
        read_or_refuse(path, TEXTS["plain"].encode(), columns=columns)


@pytest.mark.fuzz
@given(st.text("0159.,' -+ecm\u0663\uff11\xb2\xbd"), st.sampled_from([".", ",", None]))
def test_any_text_is_a_length_or_refused(text, mark):
    with contextlib.suppress(InputError):
        assert abs(parse_amount(text, LENGTHS, mark).to("mm")) < 1e200


def test_files_beyond_the_limits_are_refused_in_little_memory(tmp_path):
    book = workbook(tmp_path / "book", boxes=[HEADER, *ROWS])
    stray = b'<row r="1048576"><c t="n" r="CA1048576"><v>1</v></c></row></sheetData>'
    files = [
        (b"l,w,h\n" + b"1,1,1\n" * 100_000, "up to 100,000 rows"),
        (b"l,w,h" + b",x" * 500, "up to 500 columns"),
        (b"l,w,h\n" + b"\n" * 20_000_000, "up to 20,000,000 characters"),
        (b"order,l,w,h,qty\n" + b"".join(b"%d,1,1,1,99999\n" % n for n in range(9999)), "a file"),
        (b"9999\n" + b"1\n9 9 9\n1\n1 2 1 3 1 4 1 99999\n" * 9999, "up to 2,000,000 boxes"),
        (b'{"7":' + b"[" * 10**6, "not BED-BPP's JSON"),
        (b"{" + b'"":0,' * 7 * 10**6, "up to 6,000,000 members"),
        (with_sheet(book, lambda xml: xml.replace(b"</sheetData>", stray)), "row 1048576"),
        (with_sheet(book, lambda xml: xml + b" " * 10**8), "unpack to 100 MB"),
        (b"", "up to 200 MB"),
    ]
    paths = [tmp_path / str(number) for number in range(len(files))]
    for path, (content, _) in zip(paths, files, strict=True):
        path.write_bytes(content)
    with paths[-1].open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    program = """
import sys
from worldbatch import InputError
from worldbatch.pack.formats import read_orders
for path in sys.argv[1:]:
    try:
        read_orders(path)
    except InputError as error:
        print(error)
"""
    lines = run_capped(program, *paths).stdout.splitlines()
    for line, (_, cause) in zip(lines, files, strict=True):
        assert cause in line
