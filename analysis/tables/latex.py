"""Tables that pdflatex compiles with booktabs alone, whatever the names in them."""

import re
import textwrap
import unicodedata
from collections.abc import Collection, Sequence
from functools import cache

from pylatexenc.latexencode import UnicodeToLatexEncoder

# pylatexenc knows many more characters than these, but its macros for most of them need other packages or
# font encodings. Of its accents, the ogonek does too.
_SYMBOLS = "ßæÆœŒøØłŁ\u0131αβγδεζηθικλμνξπρςστυφχψωΓΔΘΛΞΠΣΦΨΩ±\u00a0\u2013\u2014\u2019“”…"  # noqa: RUF001
_ACCENTED = re.compile("([A-Za-z])([\u0300-\u0304\u0306-\u0308\u030a-\u030c\u0323\u0327])")
_encode = UnicodeToLatexEncoder(replacement_latex_protection="braces-after-macro").unicode_to_latex
# Letters are built from their accents, because the default table lacks ǎ and ạ, and turns ű into ú.
_encode_accent = UnicodeToLatexEncoder(
    conversion_rules=["unicode-xml"], replacement_latex_protection="none"
).unicode_to_latex
_OVERRIDES = {
    # LaTeX's default font has other glyphs in the places of these two.
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    # After a row's \\, these two would be read as its options.
    "[": "{[}",
    "*": "{*}",
    # After ! or ?, a backtick would make a ligature.
    "`": "{}`",
    # pylatexenc takes these two from a font that a plain installation has only as bitmaps.
    "\u00d7": r"$\times$",
    "°": r"$^\circ$",
}
_CODE_POINTS = [
    r"% Characters that pdflatex lacks are shown by number. If your fonts have them, put",
    r"% \newcommand{\optdomchar}[2]{#2} in the preamble.",
    r"\providecommand{\optdomchar}[2]{[U+#1]}",
]
_FIT = r"\ifdefined\resizebox\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi"
# Widths are in characters, and the height is in lines. A larger table continues in further floats.
_CELL_WIDTH, _TABLE_WIDTH, _TABLE_HEIGHT = 50, 150, 28
_LONGEST_NAME, _LONGEST_CAPTION, _LONGEST_NOTES = 300, 600, 1500


@cache
def _character(character: str) -> str:
    if character in _OVERRIDES or character in _SYMBOLS or character.isascii():
        return _OVERRIDES.get(character) or _encode(character)
    if parts := _ACCENTED.fullmatch(unicodedata.normalize("NFD", character)):
        letter, accent = parts.groups()
        # pylatexenc has no macro for the dot below.
        return (r"\d" if accent == "\u0323" else _encode_accent(accent)) + f"{{{letter}}}"
    return rf"\optdomchar{{{ord(character):04X}}}{{{character}}}"


def _escape(text: str) -> str:
    """Return LaTeX that prints the text, with a real minus before decimals, and hyphens kept apart."""
    escaped = "".join(map(_character, unicodedata.normalize("NFC", text))).replace("+/-", r"$\pm$")
    return re.sub(r"-(?=-)", "-{}", re.sub(r"(?<![^\s}])-(?=\d+\.\d)", "$-$", escaped))


def _cut(name: str) -> str:
    """Cut the middle out of a long name, because TeX cannot measure a box of a few thousand characters."""
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[:half]}...{name[-half:]}"


def _printed_width(text: str) -> int:
    return sum(8 if _character(character).startswith(r"\optdomchar") else 1 for character in text)


def _lines(text: str) -> list[str]:
    text = _cut(text)
    width = _CELL_WIDTH * len(text) // max(1, _printed_width(text))
    return textwrap.wrap(text, max(8, width), break_on_hyphens=False) or [""]


def _cell(lines: list[str], bold: bool) -> str:
    body = r"\\".join(rf"\textbf{{\boldmath {line}}}" if bold else line for line in map(_escape, lines))
    return body if len(lines) == 1 else rf"\begin{{tabular}}[t]{{@{{}}l@{{}}}}{body}\end{{tabular}}"


def _paragraph(text: str) -> str:
    return " ".join(r"\allowbreak{}".join(map(_escape, _lines(word))) for word in text.split())


def _packed(sizes: Sequence[int], room: int) -> list[list[int]]:
    """Return the indices of `sizes` in groups that fit the room. Each starts with 0, which is the labels."""
    groups = [[0]]
    for place in range(1, len(sizes)):
        if len(groups[-1]) > 1 and sum(sizes[other] for other in groups[-1]) + sizes[place] > room:
            groups.append([0])
        groups[-1].append(place)
    return groups


def _even_groups(sizes: Sequence[int], room: int) -> list[list[int]]:
    """Return as few groups as `_packed` does, but as even in size as they can be."""
    fewest = len(_packed(sizes, room))
    return next(groups for less in range(room + 1) if len(groups := _packed(sizes, less)) == fewest)


def latex_table(
    title: str,
    grid: list[list[str]],
    notes: Sequence[str],
    caption: str = "",
    bold: Collection[tuple[int, int]] = (),
) -> str:
    """Return the grid as one float, or as several if it is too large for a page.

    `grid` must start with its headings, and no text may hold a control character. `caption` follows the
    title, and `bold` has the (row, column) of each entry to mark.
    """
    if len(caption) > _LONGEST_CAPTION:
        caption, notes = "", [caption, *notes]
    cells = [list(map(_lines, row)) for row in grid]
    widths = [
        2 + max(_printed_width(line) for cell in column for line in cell)
        for column in zip(*cells, strict=True)
    ]
    parts = [
        [[_cell(cells[row][column], (row, column) in bold) for column in columns] for row in rows]
        for rows in _even_groups([max(map(len, row)) for row in cells], _TABLE_HEIGHT)
        for columns in _even_groups(widths, _TABLE_WIDTH)
    ]
    # Long notes become paragraphs after the table, because a float cannot run on to the next page.
    notes_fit = sum(map(len, notes)) <= _LONGEST_NOTES
    lines = []
    for number, part in enumerate(parts, 1):
        heading = _cut(title) + (f" (part {number} of {len(parts)})" if len(parts) > 1 else "")
        lines += _float(f"{heading}. {caption}", part, notes if notes_fit and number == len(parts) else [])
    if not notes_fit:
        lines += ["", *(rf"{{\footnotesize\noindent {_paragraph(note)}\par}}" for note in notes)]
    opening = [r"% Needs \usepackage{booktabs}. With graphicx too, a wide table shrinks to fit."]
    if any(r"\optdomchar" in line for line in lines):
        opening += _CODE_POINTS
    return "\n".join([*opening, *lines])


def _float(caption: str, grid: list[list[str]], notes: Sequence[str]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    head, *body = (
        " & ".join(text.ljust(min(width, _CELL_WIDTH)) for text, width in zip(row, widths, strict=True))
        + r" \\"
        for row in grid
    )
    return [
        r"\begin{table}[htbp]",
        r"\centering\small",
        rf"\caption{{{_paragraph(caption)}}}",
        rf"\sbox0{{\begin{{tabular}}{{l{'c' * (len(widths) - 1)}}}",
        r"\toprule",
        head,
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
        _FIT,
        r"\makebox[\linewidth]{\usebox0}",
        *([r"\par\smallskip\footnotesize\raggedright", *map(_paragraph, notes)] if notes else []),
        r"\end{table}",
    ]
