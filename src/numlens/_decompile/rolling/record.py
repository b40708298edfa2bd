"""What a loop saves of each iteration for later, as a forward pass does for the backward one."""

from collections import Counter
from collections.abc import Collection

from numlens._decompile.emit.identifiers import Names
from numlens._decompile.emit.layers import Layers
from numlens._decompile.emit.naming import is_vague, part_of
from numlens._decompile.emit.steps import Deferred
from numlens._decompile.rolling.repeat import Body, Column
from numlens._decompile.syntax import Code, call
from numlens._ir import TREE, Atom, Value

Port = int | Column  # A slot of the body, or a carry as an iteration receives it.


class LoopRecord:
    """A list with an item for each iteration: one array, or a namespace of several."""

    def __init__(self) -> None:
        self.value = Value(TREE, "saved")
        self.fields: dict[Port, str] = {}  # Their names are known after ``settle``.

    def field_of(self, item: Code, port: Port) -> Code:
        """Code for a field of one item. Asking for it makes the loop save it."""
        self.fields.setdefault(port, "")

        def write(_: object) -> str:
            return f".{self.fields[port]}" if len(self.fields) > 1 else ""

        return Code((*item.parts, Deferred(f".{self.fields[port] or 'field_name'}", write)))

    def settle(self, body: Body, carried: Collection[Value]) -> None:
        """Name the fields, and give the body's values the same names."""
        order = {value: n for n, value in enumerate([*body.inputs.values(), *body.slots])}
        values = {port: body.value(port) for port in self.fields}
        layers, names, known = Layers(body.operations), Names(), dict[Atom, str]()
        ordered = sorted(values.items(), key=lambda pair: order[pair[1]])
        for _, value in ordered:
            own = layers.label(value, known)
            known[value] = part_of(None, own, value) if is_vague(value, own) else own
        counts, self.fields = Counter(known.values()), {}
        for port, value in ordered:
            own = known[value]
            wanted = layers.qualified(value, own) if counts[own] > 1 else own
            name = self.fields[port] = names.claim(wanted, now=0)
            if value not in carried:
                value.name, value.hint = value.name and name, name

    def item(self, body: Body) -> Code:
        """What one iteration appends, if that is more than one array."""
        return call("SimpleNamespace", **{name: body.value(x) for x, name in self.fields.items()})
