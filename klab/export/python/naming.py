"""Gives every symbol a name that means only that symbol, wherever it is mentioned."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping

from klab.export.python.linking import Program, Symbol
from klab.export.python.modules import Library, Member


def choose_names(program: Program, fixed: Mapping[Symbol, str], reserved: Collection[str]) -> dict[Symbol, str]:
    """A symbol keeps its name unless another has it, Python has it, or a local would hide it somewhere."""
    hidden: dict[Symbol, set[str]] = defaultdict(set)
    taken = {*reserved, *fixed.values()}
    for statement in program.in_order:
        for reference in program.kept.get(statement, []):
            if reference.symbol:
                hidden[reference.symbol] |= reference.use.locals
            elif not (reference.use.annotation and statement.module.has_lazy_annotations):
                taken.add(reference.use.name)
    names = dict(fixed)
    wanted = Counter(map(own_name, hidden))
    for symbol in sorted(hidden, key=lambda symbol: isinstance(symbol, Member)):
        if symbol not in names:
            own = own_name(symbol)
            plain = [own] if isinstance(symbol, Library) or wanted[own] == 1 else []
            candidates = itertools.chain(plain, (name for name in _qualified(symbol) if name not in wanted))
            names[symbol] = next(name for name in candidates if name not in taken and name not in hidden[symbol])
            taken.add(names[symbol])
    return names


def own_name(symbol: Symbol) -> str:
    return symbol.name or symbol.package if isinstance(symbol, Library) else symbol.name


def _qualified(symbol: Symbol) -> Iterator[str]:
    own = own_name(symbol)
    if isinstance(symbol, Library):
        owner = symbol.package if symbol.member else "module"
    else:
        assert symbol.place.file
        owner = symbol.place.file.parent.name if symbol.place.folders else symbol.place.file.stem
        owner = "cuda" if symbol.place.is_klab else owner
    letters = "".join(letter if f"x{letter}".isidentifier() else "_" for letter in owner)
    owner = letters.lstrip("_0123456789") or "own"
    bare = own.lstrip("_")
    if bare[:1].isupper() and not bare.isupper():
        name = owner.title().replace("_", "") + bare
    else:
        name = f"{owner.upper() if bare.isupper() else owner}_{bare}"
    name = "_" * own.startswith("_") + name
    yield name
    yield from (f"{name}_{number}" for number in itertools.count(2))
