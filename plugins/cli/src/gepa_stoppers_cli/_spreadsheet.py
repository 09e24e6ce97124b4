"""Keeps users' text as text in a CSV file that a spreadsheet opens."""

from __future__ import annotations

import re

from ._terminal import one_line

# Spreadsheets read these in their user's language, of which only the commonest are covered.
_BOOLEANS = re.compile(r"(true|false|wahr|falsch|vrai|faux|verdade(i?)ro|vero|falso)\s*", re.I)
_CURRENCIES = re.compile(r"(usd|eur|gbp|chf|kr|rs|r)\.?\s*[\d.,\s]+|[a-z]{1,3}\$.*", re.I)
_MONTHS_AND_DAYS = """
    january february march april may june july august september october november december
    monday tuesday wednesday thursday friday saturday sunday
    januar februar märz mrz mai juni juli oktober dezember
    janvier février mars avril juin juillet août septembre octobre novembre décembre
    enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre
"""
_STARTS_OF_DATES = {
    name[:length] for name in _MONTHS_AND_DAYS.split() for length in range(3, len(name) + 1)
}
_WORD_AND_DIGIT = re.compile(r"([^\W\d_]+)(?:\W*|, \w+\W*)\d")
# Where the list separator is a semicolon, each one starts a cell, whatever quotes are around it.
_LATER_FORMULA = re.compile(r';(?=[\s"]*[=+@-])')


def text_cell(text: str) -> str:
    """With an apostrophe first if it might be taken for a formula, number, date or boolean.

    Quotes would not do: a spreadsheet removes them, and then looks at what is left.
    """
    text = _LATER_FORMULA.sub(";'", one_line(text))
    return f"'{text}" if text and not _is_plain(text) else text


def _is_plain(text: str) -> bool:
    if not text[0].isalpha() or _BOOLEANS.fullmatch(text) or _CURRENCIES.fullmatch(text):
        return False
    start = _WORD_AND_DIGIT.match(text)
    return not (start and start[1].lower() in _STARTS_OF_DATES)
