"""Matching the names that people type against the names that exist."""

import difflib
import unicodedata
from collections.abc import Iterable

from klab.errors import UsageError

_SPELLINGS = {
    "fp16": "float16",
    "f16": "float16",
    "half": "float16",
    "bf16": "bfloat16",
    "fp32": "float32",
    "f32": "float32",
    "float": "float32",
    "single": "float32",
    "fp64": "float64",
    "f64": "float64",
    "double": "float64",
}
_LISTED_AT_MOST = 16


def fold(name: str) -> str:
    """One form for all spellings of a name: any case, `-` or `_`, and the usual words for a dtype."""
    folded = unicodedata.normalize("NFC", name).strip().casefold().replace("-", "_").removeprefix("torch.")
    return _SPELLINGS.get(folded, folded)


def match(typed: str, choices: Iterable[str], what: str) -> str:
    """The choice that `typed` spells, or a one-line error with the nearest names."""
    names = list(choices)
    if typed in names:
        return typed
    same = [name for name in names if fold(name) == fold(typed)]
    if len(same) == 1:
        return same[0]
    if same:
        raise UsageError(f"Ambiguous {what} {typed!r}: it could be {' or '.join(same)}.")
    raise UsageError(f"Unknown {what} {typed!r}. {_suggestion(typed, names)}")


def _suggestion(typed: str, names: list[str]) -> str:
    if not names:
        return "There are none."
    by_fold = {fold(name): name for name in names}
    likeness = max(difflib.SequenceMatcher(None, name, fold(typed)).ratio() for name in by_fold)
    nearest = [by_fold[name] for name in difflib.get_close_matches(fold(typed), by_fold, 3, max(0.6, likeness - 0.1))]
    if nearest:
        return f"Did you mean {' or '.join(nearest)}?"
    return f"Choose from {', '.join(names[:_LISTED_AT_MOST])}{', …' * (len(names) > _LISTED_AT_MOST)}."
