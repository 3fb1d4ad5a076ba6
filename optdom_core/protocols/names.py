"""When two spellings are one name, and which names stand for a split or for no word at all."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

SPLITS = {"train", "crossval", "val", "valid", "validation", "test", "full"}
_SPLIT_WORDS = SPLITS | {"training", "testing", "dev", "eval", "trainval", "trainset", "testset", "valset"}
# These make a split's name only beside one of the words above, as in id_test or public_test.
_BESIDE_A_SPLIT = {"id", "ood", "set", "data", "images", "split", "public", "private"}
_FEW_ROWS = 5
_SEPARATORS = r"[\s_.\-\u2010-\u2013]+"


def fold_name(name: str) -> str:
    """Return a key that ignores case, spaces against underscores, and how an accent is stored.

    So `Alarm Clock`, `Alarm_Clock` and `alarm_clock` all have the same key.
    """
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFC", name).strip().casefold())


def loose_name(name: str) -> str:
    """Return a key that also ignores the separators between words, so that `alarm-clock` is `AlarmClock`.

    A sign and a mark between two digits have a meaning, so -1 is not 1, and 1.5 is not 15.
    """
    before, after = r"(?<=[^\W_])", r"(?=[^\W_])"
    letter_before, letter_after = r"(?<=[^\W\d_])", r"(?=[^\W\d_])"
    between = f"{letter_before}{_SEPARATORS}{after}|{before}{_SEPARATORS}{letter_after}"
    return re.sub(r"(?<=\d)-(?=\d)", "_", re.sub(between, "", fold_name(name)))


def names_meant(spelling: str, names: Iterable[str]) -> list[str]:
    """Return those of `names` that are spelt most like `spelling`. There may be none, or several."""
    names = list(dict.fromkeys(names))
    for key in (as_seen, fold_name, loose_name):
        if meant := [name for name in names if key(name) == key(spelling)]:
            return meant
    return []


def domains_meant(spelling: str, domains: Sequence[str]) -> tuple[str, ...]:
    """Return the domains that a name, or several joined by "+", stands for, in order, if that is clear.

    A domain's own name may hold a "+", so the fewest names that make up the spelling are taken.
    """
    if meant := names_meant(spelling, domains):
        return tuple(meant) if len(meant) == 1 else ()
    readings = set()
    for plus in re.finditer(r"\+", spelling):
        first = names_meant(spelling[: plus.start()], domains)
        if len(first) == 1 and (rest := domains_meant(spelling[plus.end() :], domains)):
            readings.add(tuple(name for name in domains if name in (*first, *rest)))
    shortest = [each for each in readings if len(each) == min(map(len, readings))]
    return shortest[0] if len(shortest) == 1 else ()


def match_names(spellings: Iterable[str], side_by_side: Iterable[Iterable[str]]) -> dict[str, list[str]]:
    """Map each spelling to the names that it may mean, which is one name unless it is ambiguous.

    Spellings with one `loose_name` mean the commonest of them, or the first met of equally common ones.
    But those that are in one group of `side_by_side` were told apart by their writer, and stay apart.
    """
    alike: dict[str, list[str]] = {}
    for spelling, _ in Counter(spellings).most_common():
        alike.setdefault(loose_name(spelling), []).append(spelling)
    apart: dict[str, list[str]] = {}
    for group in side_by_side:
        for names in look_alikes(map(as_seen, group)):
            key = loose_name(names[0])
            # The longest group gives the names, and another domain's spellings are matched to those.
            apart[key] = max(apart.get(key, []), names, key=len)
    return {
        spelling: names_meant(spelling, apart.get(key, group[:1]))
        for key, group in alike.items()
        for spelling in group
    }


def look_alikes(names: Iterable[str]) -> list[list[str]]:
    """Return each group of different names that differ only in case or separators."""
    groups: dict[str, list[str]] = {}
    for name in sorted(set(names)):
        groups.setdefault(loose_name(name), []).append(name)
    return [group for group in groups.values() if len(group) > 1]


def slips(counts: Counter[str], key: Callable[[str], str] = loose_name) -> dict[str, str]:
    """Map each name that only a few rows have to a far commoner one with the same key, if there is one."""
    usual: dict[str, str] = {}
    return {
        name: first
        for name, count in counts.most_common()
        if counts[first := usual.setdefault(key(name), name)] >= _FEW_ROWS * count and count < _FEW_ROWS
    }


def is_split(name: str) -> bool:
    """Tell whether a folder or file of this name is a split, such as train, Testing or id_val."""
    words = set(re.split(_SEPARATORS, name.casefold()))
    return bool(words & _SPLIT_WORDS) and words <= _SPLIT_WORDS | _BESIDE_A_SPLIT


def without_split(name: str, also: Iterable[str] = ()) -> str:
    """Return `name` without a split's words, or those of `also`, at either end: clipart for clipart_train."""
    word = f"(?:{'|'.join(sorted({*_SPLIT_WORDS, *also}))})"
    ends = f"^(?:{word}(?:{_SEPARATORS}|$))+|(?:{_SEPARATORS}{word})+$"
    return re.sub(ends, "", name, flags=re.IGNORECASE)


def is_numbered(name: str) -> bool:
    """Tell whether a class's name is only a number, as 3, class_3 and WordNet's n02084071 are."""
    return bool(re.fullmatch(r"(n|c|class|label)?_?[-+]?\d+(\.0+)?", fold_name(name)))


def as_seen(name: str) -> str:
    """Return a name without what its writer cannot see: how an accent is stored, and the kind of a space."""
    return " ".join(unicodedata.normalize("NFC", name).split())
