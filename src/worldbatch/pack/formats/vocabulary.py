"""The words of orders in each language: titles of columns, totals, and handling marks.

Each is a list of patterns with spaces between them. A pattern matches a text's words run together,
whatever their case and accents.
"""

# ruff: noqa: RUF001

import re
import unicodedata

_NO_STACK = (
    "(donot|dont|no[nt]?|un)(double)?stack(able|ing)? no(top)?load(ontop)? nothingontop"
    " nichtstapel(n|bar) nongerbable nepasgerber noapila(r|ble) nietstapel(en|baar)"
    " non(sovrappo(rre|nibile)|impilabile) nãoempilh(ar|ável) niepiętrować нештабелировать"
    " 禁止堆[码叠] 上積み?(厳禁|禁止)"
)
_STACKABLE = "stackable stapelbaa?r gerbable apilable impilabile sovrapponibile empilhável"
_FRAGILE = (
    "(is)?fragile? handlewithcare zerbrechlich vorsichtglas breekbaar ömtålig хрупк(ий|ое)"
    " 易碎品? (われ|ワレ|割れ)(もの|モノ|物)(注意)?"
)
_UPRIGHT = (
    "(this)?(side|way|end)up (keep)?upright(only)? (donot|no)(tilt|tip) nichtkippen aufrecht"
    " stehend(transportieren|lagern) esteladoarriba esteladoparacima nepas(coucher|renverser)"
    " dezekantboven некантовать 此面[向朝]上 天地無用"
)

# Of several names or orders, the earliest here wins.
TITLES = {
    "length": "l length len la?e?nge longueur long lengte largo longitud lunghezza lungh"
    " comprimento długość délka längd længde lengde uzunluk boy длина [长長]度? 長さ",
    "width": "w width wid b breadth breite largeur larg breedte ancho anchura larghezza largh"
    " largura szerokość šířka bredde? genişlik en ширина [宽寬]度? 幅",
    "height": "h height ht hgt hoe?he hauteur haut hoogte alto altura altezza wysokość výška höjd"
    " hø[jy]de yükseklik высота 高[度さ]?",
    "depth": "d depth tiefe profondeur diepte profundidad profondita głębokość djup"
    " глубина 奥行き?",
    "weight": "weight wt wgt gw mass (brutto|einzel)?gewicht poids(brut)? peso(bruto|lordo)?"
    " (waga|masa)(brutto)? hmotnost (brutto)?(vikt|vægt|vekt) ağırlık (вес|масса)(брутто)?"
    " 重量 毛重",
    "total_weight": "(total|line)(weight|wt|gw) (weight|wt|gw)total gesamtgewicht poidstotal"
    " pesototale? totaalgewicht общийвес [总総](重量|毛重)",
    "net_weight": "net(weight|wt) nw nettogewicht poidsnet pesonett?o 净重",
    "total_net_weight": "total(net(weight|wt)|nw) (net(weight|wt)|nw)total 总净重",
    "quantity": "quantit(y|e|ies|a) qty qte q count pcs pieces units boxes cartons ctns"
    " cases (number|num|no)(of)?(boxes|items|pieces|units|cartons|cases)"
    " (order(ed)?|ship(ped)?|pick(ed)?|packed|deliver(y|ed))q(uanti)?ty"
    " q(uanti)?ty(ordered|shipped|toship|picked|packed|delivered)"
    " (liefer|bestell|auftrags)?menge anzahl stue?ck(zahl)? stk aantal cant(idad)? quantidade"
    " qta qtde? (total|q(uanti)?ty)(boxes|cartons|ctns|cases) ctns?qty"
    " (anzahl|aantal|antal|n|numero)?(kartons|packstue?cke|[ck]olli)"
    " (nombre|nbre?|nb)?(de)?(colis|cartons) (n|no|num|numero)?(de)?(cajas|bultos|caixas)"
    " ilość množství antall? adet miktar (колво|количество)(шт|мест|коробок)? 数量 [箱件個]数",
    "name": "name item article product box artikel bezeichnung description designation label sku"
    " (item|article|product|box|part)(id|no|nr|number|code) art(ikel)?(nummer|nr) carton package id"
    " nome? nombre naam produit producto prodotto articolo articulo descriptionofgoods"
    " (artikel|material)(bezeichnung|kurztext) beschreibung omschrijving descri(pción|zione|ção)"
    " libellé nazwa(towaru)? název benämning ürün наименование 商?品名 (merchant|seller)sku"
    " material(nummer|nr)? code",
    "order": "(sales|customer|purchase)?order(id|no|nr|number|name|ref(erence)?)?"
    " auftrags?(nummer|nr)? bestellung commande pedido ordine shipment(id)?",
    "stop": "(delivery|drop(off)?|route|customer|tour|unload(ing)?)?(stopp?|drop(off)?)"
    "(id|no|nr|num(ber)?|order|seq(uence)?)?"
    " (delivery|unload(ing)?|offload(ing)?|route)(seq(uence)?|position)(no|nr|number)?"
    " (unload|offload)(ing)?order (entlade|ablade|liefer)(reihenfolge|folge) (tour|liefer)stopp?"
    " (n|no|numero)?(d|de)?(arret|parada) fermata ordrede(livraison|dechargement)"
    " ordende(entrega|descarga) (los|aflever)volgorde",
    "upright": _UPRIGHT,
    "tiltable": "tiltable",
    "rotatable": "rotatable (can|allow)?rotat(e|ion)(allowed)?",
    "fragile": _FRAGILE,
    "stackable": _STACKABLE,
    "no_stack": _NO_STACK,
    "handling": "(special)?handling(instructions?|marks?|notes?)? handhabung manutention",
    "max_load": "(the)?(max(imum)?|most)?((top|stack(ing)?)(load|weight)|(load|weight)ontop)"
    " (max(imum)?|most)load load(limit|bearing|capacity) (max)?auflast",
}

# What a cell of handling marks may say, by the column that would say the same with a yes.
MARKS = {
    "fragile": _FRAGILE,
    "no_stack": _NO_STACK,
    "upright": _UPRIGHT,
    "ordinary": f"{_STACKABLE} no[nt]fragile none normal standard keepdry",
}

TOTALS = "razem suma summa celkem toplam yhteensä итого всего 合[计計] 总计 小[计計] totaux"


def folded(text: str) -> str:
    """Return text in lower case and without accents."""
    letters = unicodedata.normalize("NFKD", text).lower()
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def any_of(patterns: str) -> re.Pattern[str]:
    """Return one pattern over folded text, with a group for each of these."""
    return re.compile("|".join(f"({pattern})" for pattern in folded(patterns).split()))
