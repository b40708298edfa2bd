"""Short names for the leaves of a pytree, from the keys that tell them apart."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence


def word(text: object) -> str:
    """Arbitrary text as lower-case words joined by underscores."""
    words = re.findall(r"[A-Za-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(text)))
    return "_".join(words).lower()


def keys_in(path: str) -> list[str]:
    """The keys of a path as JAX prints it, such as ``params['w'][0]``.

    The array of an NNX variable is its ``.value``, which says nothing about it.
    """
    return re.findall(r"\w+", re.sub(r"\.(raw_)?value\Z|<flat index \d+>", "", path))


def path_labels(paths: Sequence[Sequence[Hashable]]) -> list[str]:
    """For each path, its last key, and each earlier one under whose siblings that name recurs.

    So ``params/Block_0/Attention_0/query/kernel`` is ``block_0_query_kernel``. No label starts with
    a number, and that of a path with no word in it is empty.
    """
    words = [tuple(filter(None, map(word, path))) for path in paths]
    lasts = Counter(path[-1:] for path in words)
    # The places of the keys that each label has.
    kept = [{len(path) - 1, len(path) - 1 - (lasts[path[-1:]] > 1)} for path in words]

    def label(leaf: int, first: int) -> tuple[str, ...]:
        return tuple([words[leaf][place] for place in sorted(kept[leaf]) if place >= first])

    for depth in reversed(range(max(map(len, words), default=0))):
        below = [leaf for leaf, path in enumerate(words) if len(path) > depth]
        keys = [(words[leaf][:depth], label(leaf, depth)) for leaf in below]
        counts = Counter(keys)
        for leaf, key in zip(below, keys, strict=True):
            if counts[key] > 1:
                kept[leaf].add(depth)
    for path, places in zip(words, kept, strict=True):
        for place in sorted(places, reverse=True):
            if place > 0 and path[place].isdigit() and not path[place - 1].isdigit():
                places.add(place - 1)  # An index goes with the name of its list.
        while min(places) > 0 and path[min(places)][0].isdigit():
            places.add(min(places) - 1)
    return [re.sub(r"\A[\d_]+", "", "_".join(label(leaf, 0))) for leaf in range(len(paths))]
