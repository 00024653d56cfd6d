"""What the signs of each country's catalogue mean, by their codes."""

import re
from enum import Enum, auto

from worldbatch.drive.formats.opendrive.xml import Element


class Sign(Enum):
    STOP = auto()
    YIELD = auto()
    LIMIT_KMH = auto()  # a speed limit, in this unit unless the signal names one
    LIMIT_MPH = auto()
    LIMIT_TENS = auto()  # of km/h, as Sweden numbers them: C31-5 is 50 km/h
    END_OF_LIMIT = auto()
    OTHER_SPEED = auto()  # a minimum or an advisory speed
    OTHER = auto()
    UNKNOWN = auto()  # it has no code, or one of a catalogue that is not here


# Germany's numbers, which are the standard's own, and the MUTCD's. Files use them for any country.
_COMMON = {
    "206": Sign.STOP,
    "205": Sign.YIELD,
    **dict.fromkeys(("274", "274.1"), Sign.LIMIT_KMH),
    **dict.fromkeys(("274.2", "278", "282"), Sign.END_OF_LIMIT),
    **dict.fromkeys(("275", "279", "380", "381"), Sign.OTHER_SPEED),
    "R1-1": Sign.STOP,
    "R1-2": Sign.YIELD,
    "R2-1": Sign.LIMIT_MPH,
    **dict.fromkeys(("R2-4", "W3-5", "W13-1", "W13-1P", "W13-2", "W13-3"), Sign.OTHER_SPEED),
}
_SWEDISH = {
    "B2": Sign.STOP,
    "B1": Sign.YIELD,
    "C31": Sign.LIMIT_TENS,
    **dict.fromkeys(("E11", "E12", "E13", "E14"), Sign.OTHER_SPEED),
}
_COMMON_COUNTRIES = {"", "OPENDRIVE", "DE", "DEU", "GERMANY", "US", "USA"}
_SWEDEN = {"SE", "SWE", "SWEDEN"}
_NO_CODE = {"", "-1", "NONE"}


def sign_of(signal: Element) -> Sign:
    code = signal.text("type", "").upper()
    country = signal.text("country", "").upper()
    if code in _COMMON:
        return _COMMON[code]
    if code in _NO_CODE:
        return Sign.UNKNOWN
    if country in _SWEDEN:
        if code.isalpha():  # esmini writes C31 as type="c" subtype="31"
            code += signal.text("subtype", "")
        return _SWEDISH.get(re.sub(r"-.*", "", code), Sign.OTHER)
    return Sign.OTHER if country in _COMMON_COUNTRIES else Sign.UNKNOWN


def describe(signal: Element) -> str:
    return f"type {signal.text('type', '')!r:.40} of country {signal.text('country', '')!r:.40}"
