"""What a module's main function takes and gives, as flat arrays."""

import re
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from numlens._errors import NumlensError
from numlens._ir import Graph, Type, Value
from numlens._jax.dtypes import KEY_IMPLEMENTATIONS, dtype_named
from numlens._jax.hlo.attributes import UNKNOWN_SIZE, tensor_type
from numlens._jax.hlo.data import Datum
from numlens._jax.hlo.locations import name_in
from numlens._jax.hlo.sources import ELIDED, ModuleSource
from numlens._jax.hlo.tree import MlirModule, Node
from numlens._jax.path_labels import keys_in, path_labels

MAX_OPERATIONS = 1_000_000
SIZE = "batch"  # The one symbol for every size that a text gives as ``?``.
_MADE_UP_NAME = re.compile(r"(Arg|arg|param|p)_?\d+|args?\W.*")


class MainParameters:
    """Tokens and the index of the platform are no arguments, and a tuple is its arrays."""

    def __init__(self, source: ModuleSource) -> None:
        module = self._module = source.module
        functions = [node for node in module.functions.values() if node.regions]
        public = [x for x in functions if x.attributes.get("sym_visibility", "public") == "public"]
        main = module.functions.get("main") or next(iter(public or functions), None)
        if main is None or not main.regions:
            raise NumlensError(f"cannot read {source.path}: the module has no function.")
        _check_size(module, main, source.path)
        self._main, self.body = main, main.regions[0]
        nodes = (node for each in functions for node in each.regions[0].all_nodes())
        self.elided = sorted(filter(_is_elided, nodes), key=_place_in_text)
        self._scope = jax.export.SymbolicScope(
            module.exported.constraints if module.exported else ()
        )
        self.has_unknown_sizes = False

    def elided_types(self) -> list[Type]:
        return [type_ for node in self.elided if (type_ := tensor_type(node.results[0].type))]

    def types(self) -> list[Type]:
        if exported := self._module.exported:
            return list(map(self._exported_type, exported.inputs))
        return [self._with_symbol(type_) for _, type_ in self._tensors()]

    def _tensors(self) -> Iterator[tuple[int, Type]]:
        """The type of each array that the module takes, with the place of its argument."""
        for place, argument in enumerate(self.body.arguments):
            texts = re.findall(r"tensor<(?:[^<>]|<[^<>]*>)*>", argument.type)
            if not self._is_platform(place):
                yield from ((place, type_) for text in texts if (type_ := tensor_type(text)))

    def _is_platform(self, place: int) -> bool:
        attributes = self._main.attributes.get("arg_attrs", ())[place : place + 1]
        return any(each.get("jax.global_constant") == "_platform_index" for each in attributes)

    def _with_symbol(self, type_: Type) -> Type:
        if UNKNOWN_SIZE not in type_.shape:
            return type_
        self.has_unknown_sizes = True
        sizes = ",".join(SIZE if size == UNKNOWN_SIZE else str(size) for size in type_.shape)
        return self._exported_type(f"{type_.dtype}[{sizes}]")

    def _exported_type(self, text: str) -> Type:
        name, _, sizes = text.removesuffix("]").partition("[")
        dtype = dtype_named(name)
        if dtype is None:
            raise ValueError(f"JAX has no type like {name}")
        return Type(dtype, tuple(jax.export.symbolic_shape(sizes, scope=self._scope)))  # type: ignore[arg-type]

    def arguments(self, inputs: Sequence[jax.Array | np.ndarray]) -> list[Datum]:
        """The module's arguments, from one array for each of ``types``."""
        exported = self._module.exported
        arrays = iter([_raw(inputs[place]) for place in exported.kept] if exported else inputs)
        platforms = exported.platforms if exported else []
        platform = np.array(platforms.index("cpu") if "cpu" in platforms else 0, np.int32)
        return [
            platform if self._is_platform(place) else _filled(argument.type, arrays)
            for place, argument in enumerate(self.body.arguments)
        ]

    def results(self, given: Sequence[Datum]) -> list[Datum]:
        arrays = jax.tree.leaves(given)
        if not self._module.exported:
            return arrays
        names = (text.partition("[")[0] for text in self._module.exported.outputs)
        return [
            jax.random.wrap_key_data(x, impl=KEY_IMPLEMENTATIONS[name])
            if name in KEY_IMPLEMENTATIONS
            else x
            for x, name in zip(arrays, names, strict=True)
        ]

    def name(self, graph: Graph, arguments: Sequence[Value]) -> None:
        """Name the arguments and the results after the paths that the module has for them."""
        exported = self._module.exported
        places = [place for place, _ in self._tensors()]
        paths = [name_in(self.body.locations[place]) for place in places]
        paths = ["" if _MADE_UP_NAME.fullmatch(x) else re.sub(r"\.\d+\Z", "", x) for x in paths]
        kept = [arguments[place] for place in exported.kept] if exported else arguments
        keys = [[] if _MADE_UP_NAME.fullmatch(path) else _keys(path) for path in paths]
        for value, own, label in zip(kept, keys, path_labels(keys), strict=False):
            is_numbered = len(own) == 2 and own[1].isdigit()  # As an item of ``*args`` is.
            value.name, value.hint = (None, label) if is_numbered else (label or None, None)
        infos = [x.get("jax.result_info", "") for x in self._main.attributes.get("res_attrs", ())]
        labels = path_labels([keys_in(info.removeprefix("result")) for info in infos])
        for atom, label in zip(graph.outputs, labels, strict=False):
            if isinstance(atom, Value) and atom.producer and label:
                atom.hint = f"{'d' if atom.producer.backward else 'new'}_{label}"


def _keys(path: str) -> list[str]:
    """In the name of a parameter of HLO, each bracket and quote of its path is an underscore."""
    if path.isidentifier() and path.endswith("_") or "___" in path:
        return re.split(r"_{2,}|_(?=\d+_\Z)", path)
    return keys_in(path)


def _raw(array: jax.Array | np.ndarray) -> jax.Array | np.ndarray:
    is_key = jnp.issubdtype(array.dtype, jax.dtypes.prng_key)
    return jax.random.key_data(array) if is_key else array


def _filled(type_text: str, arrays: Iterator[Datum]) -> Datum:
    """A value of this type, with the next arrays in it."""
    lists: list[list[Datum]] = [[]]
    for word in re.findall(r"tuple<|tensor<(?:[^<>]|<[^<>]*>)*>|![\w.]+|>", type_text):
        if word == "tuple<":
            lists.append([])
        else:
            item = lists.pop() if word == ">" else None if word[0] == "!" else next(arrays)
            lists[-1].append(item)
    return lists[0][0]


def _is_elided(node: Node) -> bool:
    if node.name == "constant":
        return isinstance(node.attributes.get("value"), str)  # A ``dense_resource``.
    return node.name == "custom_call" and node.attributes["call_target_name"].startswith(ELIDED)


def _place_in_text(node: Node) -> int:
    return int(node.attributes.get("call_target_name", "0").rpartition(".")[2])


def _check_size(module: MlirModule, main: Node, path: str) -> None:
    counts: dict[Node, int] = {}

    def count(function: Node) -> int:
        if function not in counts:
            counts[function] = 0  # One that calls itself is reported when it is run.
            nodes = [node for region in function.regions for node in region.all_nodes()]
            names = (
                node.attributes.get("callee", node.attributes.get("decomposition"))
                for node in nodes
            )
            counts[function] = len(nodes) + sum(
                count(module.functions[x]) for x in names if x in module.functions
            )
        return counts[function]

    if count(main) > MAX_OPERATIONS:
        raise NumlensError(
            f"cannot read {path}: it has more than {MAX_OPERATIONS:,} operations, counting those "
            "of each call. Lower an inner function alone."
        )
