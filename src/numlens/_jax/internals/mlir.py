"""Parsing StableHLO and HLO with jaxlib, which ends its process on some damaged input.

So this module runs as a process of its own. It answers each pickled ``(form, data)`` on standard
input with a ``MlirModule``, or with the parser's message as a string.
"""

import os
import pickle
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

import jax
import numpy as np

from numlens._jax.hlo.tree import Dense, ExportedSignature, MlirModule, MlirRegion, Node, Variable

MLIR_MAGIC = b"ML\xefR"


def exported_signature(exported: jax.export.Exported) -> ExportedSignature:
    sizes = (size for aval in exported.in_avals for size in aval.shape)
    scope = next((size.scope for size in sizes if jax.export.is_symbolic_dim(size)), None)
    constraints = [each.debug_str for each in getattr(scope, "_explicit_constraints", ())]
    inputs, outputs = (
        [f"{aval.dtype}[{','.join(map(str, aval.shape))}]" for aval in avals]
        for avals in (exported.in_avals, exported.out_avals)
    )
    kept, platforms = list(exported.module_kept_var_idx), list(exported.platforms)
    return ExportedSignature(exported.fun_name, inputs, outputs, kept, platforms, constraints)


def _read_mlir(data: str | bytes) -> MlirModule:
    ir = import_module("jaxlib.mlir.ir")
    with import_module("jax.interpreters.mlir").make_ir_context() as context:
        context.allow_unregistered_dialects = True
        if isinstance(data, bytes) and b"StableHLO_v" in data[:64]:  # A portable artifact.
            stablehlo = import_module("jaxlib.mlir.dialects.stablehlo")
            module = stablehlo.deserialize_portable_artifact(context, data)
        else:
            module = ir.Module.parse(data)
        return _Converter(ir).module(module.operation)


def _read_proto(data: bytes) -> MlirModule:
    return _read_mlir(import_module("jaxlib._jax").mlir.hlo_to_stablehlo(data))


def _read_hlo(text: str) -> MlirModule:
    home = import_module("jaxlib._jax")
    home = home if hasattr(home, "hlo_module_from_text") else import_module("jaxlib._hlo")
    module = home.hlo_module_from_text(text)
    return _read_proto(module.as_serialized_hlo_module_proto())


def _read_artifact(data: bytes) -> MlirModule:
    exported = jax.export.deserialize(bytearray(data))
    module = _read_mlir(exported.mlir_module_serialized)
    module.exported = exported_signature(exported)
    return module


class _Converter:
    """Copies MLIR's objects, whose classes have no type annotations, into plain data."""

    def __init__(self, ir: Any) -> None:
        self._ir = ir
        self._numbers: dict[object, int] = {}
        self._texts: dict[object, str] = {}

    def module(self, operation: Any) -> MlirModule:
        children = [each.operation for each in operation.regions[0].blocks[0].operations]
        if len(children) == 1 and children[0].name == "builtin.module":
            return self.module(children[0])
        nodes = [self._node(child) for child in children if child.name == "func.func"]
        name = str(self._attributes(operation).get("sym_name", ""))
        return MlirModule(name, {node.attributes["sym_name"]: node for node in nodes})

    def _node(self, operation: Any) -> Node:
        regions = [self._region(region.blocks[0]) for region in operation.regions if region.blocks]
        return Node(
            sys.intern(operation.name.partition(".")[2]),
            [self._numbers[operand] for operand in operation.operands],
            list(map(self._variable, operation.results)),
            self._attributes(operation),
            regions,
            self._text(operation.location.attr),
        )

    def _region(self, block: Any) -> MlirRegion:
        arguments = list(map(self._variable, block.arguments))
        locations = [str(getattr(argument, "location", "")) for argument in block.arguments]
        *nodes, last = (self._node(each.operation) for each in block.operations)
        return MlirRegion(arguments, locations, nodes, last.operands)

    def _variable(self, value: Any) -> Variable:
        return Variable(self._numbers.setdefault(value, len(self._numbers)), self._text(value.type))

    def _text(self, thing: object) -> str:
        """Equal texts are one object, and so are pickled once."""
        if thing not in self._texts:
            self._texts[thing] = str(thing)
        return self._texts[thing]

    def _attributes(self, operation: Any) -> dict[str, object]:
        if operation.name.endswith(".constant") and "complex" in str(operation.result.type):
            # jaxlib aborts when it makes a Python object of a complex attribute.
            text = operation.get_asm(use_local_scope=True).partition(".constant ")[2].strip()
            type_ = self._text(operation.result.type)
            return {"value": Dense(type_, text) if text.startswith("dense<") else text}
        found = operation.attributes
        pairs = (found[place] for place in range(len(found)))
        return {pair.name: self._attribute(pair.attr) for pair in pairs}

    def _attribute(self, attribute: Any) -> object:
        ir = self._ir
        attribute = attribute.maybe_downcast()
        if isinstance(attribute, (ir.BoolAttr, ir.IntegerAttr, ir.FloatAttr, ir.FlatSymbolRefAttr)):
            return attribute.value
        if isinstance(attribute, ir.StringAttr):
            return attribute.value_bytes.decode(errors="replace")
        if isinstance(attribute, (ir.DenseI64ArrayAttr, ir.DenseBoolArrayAttr)):
            return list(attribute)
        if isinstance(attribute, ir.ArrayAttr):
            return list(map(self._attribute, attribute))
        if isinstance(attribute, ir.DictAttr):
            pairs = (attribute[place] for place in range(len(attribute)))
            return {pair.name: self._attribute(pair.attr) for pair in pairs}
        if isinstance(attribute, ir.DenseElementsAttr):
            # NumPy gets no bfloat16 or complex numbers from MLIR, and one number fills any size.
            is_native = str(attribute.type.element_type) in _NATIVE and not attribute.is_splat
            return Dense(
                self._text(attribute.type), np.array(attribute) if is_native else str(attribute)
            )
        return self._text(attribute)


_NATIVE = (
    "f16",
    "f32",
    "f64",
    "i1",
    *(f"{kind}{n}" for kind in ("i", "ui") for n in (8, 16, 32, 64)),
)
_READERS: dict[str, Callable[[Any], MlirModule]] = {
    "artifact": _read_artifact,
    "hlo": _read_hlo,
    "mlir": _read_mlir,
    "proto": _read_proto,
}


def _serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints must not get among the answers.
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        form, data = pickle.load(sys.stdin.buffer)
        try:
            answer = pickle.dumps(_READERS[form](data))
        except Exception as error:  # noqa: BLE001 - the parsers raise all kinds
            answer = pickle.dumps(str(error) or type(error).__name__)
        answers.write(answer)
        answers.flush()


if __name__ == "__main__":
    _serve()
