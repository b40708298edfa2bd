"""Tracing a function again with other arguments, to see whether its source stays the same."""

import ast
import io
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from enum import Enum, auto
from functools import cached_property
from itertools import islice

from numlens._decompile.generated import GeneratedModule
from numlens._decompile.guards.comparison import computes_alike, gives_same_values
from numlens._errors import NumlensError
from numlens._ir import Type, all_operations, frozen
from numlens._jax.invocation import Function
from numlens._jax.trace.arguments import TracedArgument
from numlens._jax.trace.function import trace_arguments
from numlens._jax.trace.traced import Traced
from numlens._jax.types import abstract

# A probe takes as long as decompiling. These bound the operations that all probes trace together,
# and their number, so that the time stays within seconds.
_MOST_OPERATIONS, _MOST_PROBES = 1500, 24


class ProbeResult(Enum):
    SAME = auto()
    DIFFERENT = auto()
    REJECTED = auto()  # The function itself does not take such arguments.
    NOT_TRIED = auto()


class Prober:
    """Tries variations of the arguments of ``traced``, for as long as its budget lasts."""

    def __init__(
        self,
        traced: Traced,
        draft: GeneratedModule,
        write: Callable[[Traced], GeneratedModule],
        repaired: GeneratedModule | None = None,
    ) -> None:
        """``draft`` is what ``write`` gives for ``traced``: a module with no check in it.

        If the check is for a ``repaired`` form of that module, it too must hold at other types.
        """
        assert traced.function is not None
        self.traced, self.draft = traced, draft
        self._function, self._write, self._repaired = traced.function, write, repaired
        operations = len(list(islice(all_operations(traced.graph), _MOST_OPERATIONS + 1)))
        self.probes_left = min(_MOST_PROBES, _MOST_OPERATIONS // max(operations, 1))

    def with_types(self, changed: Mapping[int, Type], second_look: bool = False) -> ProbeResult:
        """The result for other types of the inputs at these places.

        With a ``second_look``, other source is as good if the draft traces to the same graph:
        ``x + 1`` is right for a float, though it would have been written ``x + 1.0``.
        """
        given = self._inputs(changed)
        result, other = self._probe(self.traced.arguments, given)
        if other is None:
            return result
        with _quietly():
            try:
                same = result is ProbeResult.SAME or (
                    second_look
                    and computes_alike(other, trace_arguments(self._loaded, other.arguments, given))
                )
                if same and self._repaired:
                    same = gives_same_values(other, self._function, self._final)
            except Exception:  # noqa: BLE001 - however the source fails, it is not right there
                same = False
        return ProbeResult.SAME if same else ProbeResult.DIFFERENT

    def source_rejects(self, changed: Mapping[int, Type]) -> bool:
        """Whether the source fails by itself for other types of the inputs at these places."""
        function = self._final
        with _quietly():
            try:
                trace_arguments(function, self.traced.arguments, self._inputs(changed))
            except NumlensError:
                return True
        return False

    def with_arguments(self, changed: Mapping[int, TracedArgument]) -> ProbeResult:
        """The result for other arguments at these positions."""
        arguments = [changed.get(n, each) for n, each in enumerate(self.traced.arguments)]
        return self._probe(arguments, None)[0]

    def _inputs(self, changed: Mapping[int, Type]) -> list[object]:
        inputs = enumerate(self.traced.graph.inputs)
        return [abstract(changed.get(place, value.type)) for place, value in inputs]

    def _probe(
        self, arguments: Sequence[TracedArgument], inputs: Sequence[object] | None
    ) -> tuple[ProbeResult, Traced | None]:
        if self.probes_left <= 0:
            return ProbeResult.NOT_TRIED, None
        self.probes_left -= 1
        other = None
        with _quietly():
            try:
                other = trace_arguments(self._function, arguments, inputs)
                other.check_writable()
                same = _essence(self._write(other)) == self._essence
            except Exception:  # noqa: BLE001 - the user's function may fail in any way
                return ProbeResult.DIFFERENT if other else ProbeResult.REJECTED, None
        return ProbeResult.SAME if same else ProbeResult.DIFFERENT, other

    @cached_property
    def _essence(self) -> Hashable:
        return _essence(self.draft)

    @cached_property
    def _loaded(self) -> Function:
        return self.draft.load()

    @cached_property
    def _final(self) -> Function:
        """The function that the check is for."""
        return self._repaired.load() if self._repaired else self._loaded


@contextmanager
def _quietly() -> Iterator[None]:
    """What the function prints or warns of while it is traced, the user has seen once already."""
    with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()):
        yield


def _essence(module: GeneratedModule) -> Hashable:
    """Equal for modules that differ only in comments, docstrings, defaults and chosen names."""
    tree = ast.parse(module.source)
    nodes = list(ast.walk(tree))
    own = {node.id for node in nodes if isinstance(node, ast.Name) and type(node.ctx) is ast.Store}
    own |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    numbers: dict[str, str] = {}

    def numbered(name: str) -> str:
        return numbers.setdefault(name, str(len(numbers))) if name in own else name

    for node in nodes:
        match node:
            case ast.Name():
                node.id = numbered(node.id)
            case ast.arg():
                node.arg = numbered(node.arg)
            case ast.FunctionDef():
                node.body = node.body[1:] if ast.get_docstring(node) else node.body
                node.args.defaults, node.args.kw_defaults = [], []
    return ast.dump(tree), frozen(tuple(module.arrays.values()))
