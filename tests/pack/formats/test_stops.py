import pytest

from worldbatch import InputError
from worldbatch.pack.formats import read_orders
from worldbatch.pack.formats.headers import ColumnMap


@pytest.fixture
def stops(tmp_path):
    def stops(title, *cells, columns=""):
        rows = "".join(f"tin;1;2;3;{cell}\n" for cell in cells)
        (path := tmp_path / "order.csv").write_text(f"name;l;w;h;{title}\n{rows}", "utf-8")
        (order,) = read_orders(path, encoding="utf-8", columns=ColumnMap.parse(columns))
        return [box.stop for box in order.boxes]

    return stops


@pytest.mark.parametrize(
    "title",
    [
        *("Stop", "stop_no", "Stop #", "StopNumber", "Delivery stop", "Drop", "Drop-off no."),
        *("Stop sequence", "Delivery sequence", "Unloading order", "Route seq", "Stopp"),
        *("Entladereihenfolge", "Arrêt", "Ordre de livraison", "Parada"),
    ],
)
def test_a_column_of_stops_is_known_by_its_usual_titles(stops, title):
    assert stops(title, 2, 1, 2) == [2, 1, 2]


def test_a_stop_may_be_written_in_words(stops):
    assert stops("Stop", "Stop 2", "#3", "1st", "drop-10", "04", "5.0") == [2, 3, 1, 10, 4, 5]


@pytest.mark.parametrize("cell", ["", "Leeds", "-1", "1.5", "1, 2", "1.000"])
def test_a_cell_that_is_no_stop_is_refused(stops, cell):
    with pytest.raises(InputError, match=r"row 3, column 'Stop'.*--columns Stop=ignore"):
        stops("Stop", 1, cell)


def test_an_empty_column_gives_no_stops(stops):
    assert stops("Stop", "", "n/a") == [None, None]


@pytest.mark.parametrize("title", ["Loading sequence", "Priority", "Delivery order"])
def test_a_title_that_could_count_the_other_way_is_asked_about(stops, title):
    with pytest.raises(InputError, match="--columns"):
        stops(title, 2, 1)
    with pytest.raises(InputError, match="could be the stops"):
        stops(title, 1, 2, 3, 4, 5)  # and is not taken for the rows' numbers
    assert stops(title, 2, 1, columns=f"{title}=stop") == [2, 1]
