"""Parse label cells into class names."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from itertools import pairwise

from footage.catalog.directories import normalize_unicode
from footage.catalog.literals import decode_literal
from footage.errors import InputError

# Straightens quotes, and deletes zero-width characters.
_SPELLING_VARIANTS = str.maketrans("\u2018\u2019", "''", "\u200b\u200e\u200f\u2060\ufeff")
_UNQUOTED_LIST = re.compile(r"\[([^\[\]]*)\]|\{([^{}]*)\}")


def split_labels(
    cells: Sequence[str],
    describe_cell: Callable[[int], str],
    known_classes: Collection[str] = (),
    *,
    pipe_only: bool = False,
) -> list[tuple[str, ...] | None]:
    """Return each cell's sorted class names, or None if it has none. Names are case-insensitive.

    A list literal has one class per item. Plain text is split at `|`, `;`, line breaks and commas, except
    at a comma whose two sides never occur apart, as in "News, Politics".

    Args:
        describe_cell: Returns the table, row and column of a cell index, for error messages.
        known_classes: A trained model's classes. If given, they decide which commas belong to a name.
        pipe_only: Split at `|` only, and decode no literals.

    Raises:
        InputError: A cell holds a literal that cannot be decoded.
    """
    groups_by_cell = {}  # the inner lists hold comma-separated parts
    for cell in dict.fromkeys(cells):
        try:
            groups_by_cell[cell] = _split_cell(cell, known_classes, pipe_only)
        except ValueError as error:
            raise InputError(
                f"{describe_cell(cells.index(cell))}: {cell[:200]!r} {error}. Write the classes as a|b."
            ) from None
    all_groups = [parts for groups in groups_by_cell.values() for parts in groups]
    inseparable_pairs = _find_inseparable_pairs(all_groups, known_classes)
    spellings: dict[str, str] = {}
    classes_by_cell = {}
    for cell, groups in groups_by_cell.items():
        names: list[str] = []
        for parts in groups:
            for previous_part, part in pairwise(["", *parts]):
                if (previous_part.casefold(), part.casefold()) in inseparable_pairs:
                    names[-1] += f", {part}"
                else:
                    names.append(part)
        keys = (normalize_unicode(name).casefold().translate(_SPELLING_VARIANTS) for name in names)
        classes = set(map(spellings.setdefault, keys, names, strict=True))
        classes_by_cell[cell] = tuple(sorted(classes)) or None
    return [classes_by_cell[cell] for cell in cells]


def _split_cell(cell: str, known_classes: Collection[str], pipe_only: bool) -> list[list[str]]:
    if pipe_only:
        return [[name] for name in _split_text(cell, "|")]
    if cell in known_classes:
        return [[cell]]
    if (items := decode_literal(cell)) is not None:
        return [[item] for item in items if item]
    if _UNQUOTED_LIST.fullmatch(cell):  # NumPy separates class numbers with spaces
        return [[item] for item in _split_text(re.sub(r"(?<=\d)\s+(?=\d)", ",", cell[1:-1]), ",")]
    return [_split_text(text, ",") for text in re.split(r"[|;\n]", cell)]


def _split_text(text: str, separator: str) -> list[str]:
    return list(filter(None, (" ".join(part.split()) for part in text.split(separator))))


def _find_inseparable_pairs(groups: list[list[str]], known_classes: Collection[str]) -> set[tuple[str, str]]:
    """Return the casefolded pairs of adjacent parts that form one class name."""
    if known_classes:
        return {pair for name in known_classes for pair in pairwise(_split_text(name.casefold(), ","))}
    folded_groups = [[part.casefold() for part in parts] for parts in groups]
    part_counts = Counter(part for parts in folded_groups for part in parts)
    pair_counts = Counter(pair for parts in folded_groups for pair in pairwise(parts))
    # A list item such as "News, Politics" shows that its parts are one name.
    return {pair for name in part_counts for pair in pairwise(_split_text(name, ","))} | {
        (first, second)
        for (first, second), count in pair_counts.items()
        if part_counts[first] == part_counts[second] == count
    }
