"""Orders as warehouses and ERP systems export them."""

# ruff: noqa: RUF001

import openpyxl
import pytest
import xlwt

from worldbatch import InputError
from worldbatch.pack.boxes import ANY_SIDE_UP, THIS_SIDE_UP, Box
from worldbatch.pack.formats import read_orders
from worldbatch.pack.formats.headers import ColumnMap


@pytest.fixture
def read(tmp_path):
    def read(text, columns=""):
        (path := tmp_path / "order.csv").write_text(text, encoding="utf-8-sig")
        (order,) = read_orders(path, columns=ColumnMap.parse(columns))
        return order.boxes

    return read


@pytest.mark.parametrize(
    ("header", "total"),
    [
        ("Merchant SKU;Qty Shipped;GROSSDEPTH;GROSSWIDTH;GROSSHEIGHT;Weight", "Total"),
        ("Materialkurztext;Liefermenge;Länge;Breite;Höhe;Bruttogewicht", "Summe"),
        ("Libellé;Qté;Long. (cm);Larg. (cm);Haut. (cm);Poids unitaire (kg)", "Totaux"),
        ("Descripción;Cant.;Largo;Ancho;Alto;Peso por bulto", "TOTAL"),
        ("Descrizione;Q.tà;Lungh.;Largh.;Altezza;Peso unitario", "Totale"),
        ("Omschrijving;Aantal colli;Lengte;Breedte;Hoogte;Gewicht per colli", "Totaal"),
        ("Nazwa;Ilość;Długość;Szerokość;Wysokość;Waga", "Razem"),
        ("Název;Množství;Délka;Šířka;Výška;Hmotnost", "Celkem"),
        ("Benämning;Antal;Längd;Bredd;Höjd;Vikt", "Summa"),
        ("Ürün;Adet;Boy;En;Yükseklik;Ağırlık", "Toplam"),
        ("Наименование;Кол-во, шт;Длина, см;Ширина, см;Высота, см;Вес, кг", "Итого:"),
        ("品名;箱数;长(厘米);宽(厘米);高(厘米);单箱毛重(公斤)", "合计"),
        ("商品名;数量;長さ;幅;高さ;重量", "合計"),
    ],
)
def test_titles_and_totals_are_read_in_the_usual_languages(read, header, total):
    boxes = read(f"{header}\ntin;2;40;30;20;5\ntin;1;40;30;20;5\n{total};3;80;60;40;")
    assert boxes == [Box((40, 30, 20), 5, name="tin")] * 3


@pytest.mark.parametrize("sizes", ["Dimensions (cm)", ""])
def test_the_upper_row_of_a_header_counts_for_every_column(read, sizes):
    boxes = read(f",{sizes},,,Total,Not\nQty,L,W,H,Weight,Stackable\n2,4,3,2,10,x\n1,4,3,2,7,")
    assert [(box.weight, box.max_load) for box in boxes] == [(5, 0), (5, 0), (7, None)]


def test_a_title_may_span_several_columns(read):
    upper = "CTNS,PCS/CTN,Total PCS,Carton size,,,N.W.(KGS),,G.W.(KGS),"
    text = f"{upper}\n,,,L,W,H,per ctn,total,per ctn,total\n2,6,12,4,3,2,11,22,12,24"
    assert [box.weight for box in read(text)] == [12, 12]
    assert [box.weight for box in read(text, "N.W.(KGS) per ctn=weight")] == [11, 11]


def test_the_title_of_a_sheet_is_no_part_of_the_header(read):
    assert [box.name for box in read("Order,,,\nID,l,w,h\na,1,1,1\nb,1,1,1")] == ["a", "b"]


@pytest.mark.parametrize("suffix", ["xlsx", "xls"])
def test_a_number_has_the_unit_that_its_format_shows(tmp_path, suffix):
    titles = ["L (mm)", "W (mm)", "H (mm)", "Weight (kg)"]
    cells = [(40.5, '0.0 "cm"'), (10, '0\\"'), (2000, '0.0,"m"'), (500, "#,##0\\ \\g")]
    path = tmp_path / f"order.{suffix}"
    if suffix == "xls":
        sheet = (book := xlwt.Workbook()).add_sheet("boxes")
        for position, (number, shown) in enumerate(cells):
            sheet.write(0, position, titles[position])
            sheet.write(1, position, number, xlwt.easyxf(num_format_str=shown))
    else:
        sheet = (book := openpyxl.Workbook()).active
        sheet.append(titles)
        for position, (number, shown) in enumerate(cells, start=1):
            sheet.cell(2, position, number).number_format = shown
    book.save(path)
    assert read_orders(path)[0].boxes == [Box((405, 254, 2000), 0.5, name="box 1")]


@pytest.mark.parametrize(
    ("cell", "max_load", "vertical"),
    [
        ("FRAGILE", 0, ANY_SIDE_UP),
        ("This side up", None, THIS_SIDE_UP),
        ("Keep dry, do not stack / keep upright", 0, THIS_SIDE_UP),
        ("Vorsicht Glas! Nicht kippen", 0, THIS_SIDE_UP),
        ("not fragile", None, ANY_SIDE_UP),
        ("n/a", None, ANY_SIDE_UP),
    ],
)
def test_handling_marks_are_followed(read, cell, max_load, vertical):
    (box,) = read(f'l,w,h,Handling\n1,2,3,"{cell}"')
    assert (box.max_load, box.vertical) == (max_load, vertical)


@pytest.mark.parametrize("cell", ["stack 3 high", "stackable, max 2", "fragile: no", "x"])
def test_a_handling_mark_is_never_half_understood(read, cell):
    with pytest.raises(InputError, match="row 2, column 'Handling'"):
        read(f'l,w,h,Handling\n1,2,3,"{cell}"')


def test_marks_in_remarks_are_read_on_request_and_the_rest_is_reported(read, caplog):
    text = "l;w;h;Bemerkung\n1;2;3;Vorsicht Glas! Bitte anrufen"
    with pytest.raises(InputError, match="--columns Bemerkung=handling"):
        read(text)
    assert read(text, "Bemerkung=handling")[0].max_load == 0
    assert caplog.messages == ["handling marks not used: 'Bitte anrufen'"]


def test_do_not_stack_overrules_a_max_load(read):
    boxes = read("l,w,h,Max load,Do not stack\n1,1,1,5,Y\n1,1,1,5,N\n1,1,1,5,")
    assert [box.max_load for box in boxes] == [0, 5, 5]


@pytest.mark.parametrize(
    ("name", "other", "own"),
    [("Fridge (this side up)", "Fragile", "Upright"), ("Fragile vase", "Upright", "Fragile")],
)
def test_only_a_column_of_its_own_kind_overrules_a_mark_in_a_name(read, name, other, own):
    with pytest.raises(InputError, match=f"add a column titled {own}"):
        read(f"Item,l,w,h,{other}\n{name},1,2,3,no")
    assert read(f"Item,l,w,h,{own}\n{name},1,2,3,no")


def test_an_instruction_above_or_beneath_the_table_is_quoted(read, caplog):
    read("ALL THIS SIDE UP\nname,l,w,h\ntin,1,2,3\n\nNote: tins are fragile")
    assert "row 1 says 'ALL THIS SIDE UP'" in caplog.text
    assert "row 5 says 'Note: tins are fragile'" in caplog.text


def test_a_printed_list_is_read_across_its_rules_and_pages(read):
    head = "Pick list|||Page {}\nname|l|w|h\n------------\n"
    text = f"{head.format(1)}tin|1|2|3\n{head.format(2)}jar|4|5|6\nTotal|||\nPrinted by JS|||"
    assert [box.name for box in read(text)] == ["tin", "jar"]


def test_a_metric_column_may_repeat_an_imperial_one_but_ounces_add_to_pounds(read):
    assert read("l,w,h,Weight (kg),Weight (lb)\n1,1,1,5,11.02")[0].weight == 5
    with pytest.raises(InputError, match="both give the weight"):
        read("l,w,h,Weight (lb),Weight (oz)\n1,1,1,5,11")


@pytest.mark.parametrize(
    ("side", "inches"), [("6'", 72), ("5'6\"", 66), ("5' 10 1/2\"", 70.5), ("1 ft 1 in", 13)]
)
def test_a_side_may_be_in_feet_and_inches(read, side, inches):
    assert read(f"L (in);W (in);H (in)\n1;{side};1")[0].size[1] == inches


@pytest.mark.parametrize("title", ["Maße B/H/T (cm)", "Size (Width x Height x Depth)"])
def test_a_title_says_which_of_three_sides_is_the_height(read, title):
    assert read(f"Item;{title}\nfridge;60 x 185 x 65")[0].size == (60, 65, 185)


def test_addresses_and_batches_need_no_flag(read):
    assert len(read("l,w,h,Latitude,Postcode,Batch no\n1,1,1,19.07,10115,2301")) == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("l,w,h,Lots\n1,1,1,5", "No column is read as the quantity"),
        ("l,w,h,qty,a,a\n1,1,1,1,5,6", "--columns 5=ignore,6=ignore"),
        ("l (mm),w,h\n1,1,1\nl (cm),w,h\n1,1,1", "row 3 is another header"),
        ("name,l,w,h\nStop 1: Leeds,,,\ntin,1,1,1", "if 'Stop 1: Leeds' is a heading"),
        ("Lähetys,,\nPituus,Leveys,Korkeus\n1,2,3", "likeliest header is .'Pituus'"),
        ("<html><table><tr><td>l</td></tr></table></html>", "save it as .xlsx"),
    ],
)
def test_a_refusal_says_what_the_file_holds(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)
