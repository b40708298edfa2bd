"""Every guess that the linter makes from a name that someone chose.

Each function takes a name and says what it means by the conventions of PyTorch code at large.
Elsewhere, a name is only ever compared with those that Python or a library defines.
"""

import re
from enum import Enum, auto
from functools import lru_cache


class Role(Enum):
    """What a variable, an attribute or a key holds."""

    MASK = auto()
    INTEGER = auto()
    INTEGERS = auto()
    """Several, though perhaps in no tensor."""
    INDEX = auto()
    INDEX_VECTOR = auto()
    DISTINCT_INDEX = auto()
    EDGE_INDEX = auto()


_ONE = "(idx|index|ind|id)"
_MANY = "(indices|indexes|idxe?s|inds|ids)"
_SORTED = "(sort(ed|ing)?|unsort|shuffled?|restore|keep|topk|unique)"
_EDGE_END = "edge_(src|dst|source|target|center|neighbor)"
_COUNTER = "(.*_)?(ptr|count|natoms|repeats)"

# A pattern for the whole name, its role, and whether it suggests that with no other sign that the
# value is a tensor. The first match counts.
_ROLES = (
    (r"(.*_)?(masks?|pbc)(_.*)?|(is|has)_.+|(.*_)?valid|keep|visible", Role.MASK, True),
    (r"(n|num)_.+|(.*_)?(dim|axis|size|len|rank|level|depth|step|epoch)", Role.INTEGER, False),
    (rf"(.*_)?(layer|block|stage|head|task|dataloader|start|end)_{_ONE}", Role.INTEGER, False),
    (r"(.*_)?(perm|permutation|order|argsort|arange)(_.*)?", Role.DISTINCT_INDEX, False),
    (rf"(.*_)?{_SORTED}_({_ONE}|{_MANY})|(ids|idx)_{_SORTED}", Role.DISTINCT_INDEX, False),
    (r"(.*_)?edge_(index|idx)", Role.EDGE_INDEX, True),
    (rf"(.*_)?(senders?|receivers?)|{_EDGE_END}", Role.INDEX_VECTOR, True),
    (r"(idx|index)_([ijklm]{1,3}|[st]|src|dst)(_triples)?|segment_ids", Role.INDEX_VECTOR, True),
    (r"(atom|node|edge)_types?(_flat)?|atomic_numbers?|species", Role.INDEX, True),
    (rf"(.*_)?({_MANY}|counts|lens|sizes|seqlens|durations)|(seq_)?lengths", Role.INTEGERS, False),
    (rf"(.*_)?{_ONE}[0-9]?|(idx|index)_.+|[ij]", Role.INDEX, False),
    (rf"batch(es)?|rows?|cols?|dst|labels?|cluster|{_COUNTER}", Role.INDEX, False),
)
_ANY_ROLE = re.compile("|".join(f"(?P<n{n}>{row[0]})" for n, row in enumerate(_ROLES)))
_NOT_A_TENSOR = re.compile(
    r"(.*_)?(key|name|mode|config|cfg|args|kwargs|dict|list|cache|shape|device|dtype|fn|type)s?"
    r"|(use|return|with|output)_.+|training|data|batch_dict|ctx"
)
_TEXT = re.compile(
    "name|key|word|token|label|class|symbol|file|path|vocab"
    "|char|text|tag|element|categor|smiles|species|column"
)
_SEEDER = re.compile(
    r"(set|fix|init|setup|reset|manual)_?(all_|global_|random_)*seeds?(_\w+)?"
    r"|seed_(all|everything|torch|rngs?)|make_(deterministic|reproducible)"
)
_EVALUATION = re.compile(r"(^|_)(val|valid|validation|eval|test)(_|set|$)")
_INITIALISER = re.compile(r"reset|init(?!__)|load|apply|parameters|setattr")
_TEST_FILE = re.compile(r"(^|[/\\])(test_[^/\\]*|[^/\\]*_test\.py|conftest\.py)$")
_MODULE_PACKAGES = ("torch.nn.", "torch_geometric.nn.", "torchvision.models.", "e3nn.")
_MODULE_CLASSES = ("LightningModule", "PreTrainedModel", "ScriptModule", "BaseModule")
_COMMON_METHODS = frozenset(
    "gather scatter put take cumsum median nanmedian bincount stft cummax cummin bmm".split()  # noqa: SIM905
)


# Values


@lru_cache(maxsize=1 << 14)
def role_of(name: str) -> tuple[Role, bool] | None:
    """What the name suggests, and whether it does so of a value not known to be a tensor."""
    match = _ANY_ROLE.fullmatch(name.strip("_").lower())
    return None if match is None else _ROLES[int(str(match.lastgroup)[1:])][1:]


def is_graph_assignment(field: str) -> bool:
    """Whether it is the field of a batch of graphs that gives each node's graph."""
    return field == "batch"


def field_in_constant(name: str) -> str | None:
    """The key that a constant such as ``EDGE_INDEX_KEY`` holds."""
    return name.removesuffix("_KEY").lower() if name.isupper() else None


def is_not_a_tensor(parameter: str) -> bool:
    """Whether a parameter of a module's ``forward`` is named as something other than a tensor."""
    return bool(_NOT_A_TENSOR.fullmatch(parameter.lower())) and not role_of(parameter)


def holds_text(name: str) -> bool | None:
    """Whether it holds strings (``labels``) or their numbers (``label_ids``); None if neither."""
    if not _TEXT.search(name.lower()):
        return None
    return not name.lower().endswith(("id", "ids", "idx", "index", "indices"))


def holds_a_network(name: str) -> bool:
    return name.endswith(("model", "net", "encoder"))


def holds_evaluation_data(name: str) -> bool:
    return bool(_EVALUATION.search(name))


# Functions


def is_private(function: str) -> bool:
    return function.startswith("_") and not function.endswith("__")


def is_entry_point(function: str) -> bool:
    return function == "main"


def is_test(function: str) -> bool:
    return function.startswith(("test_", "assert_"))


def is_forward_pass(method: str) -> bool:
    """Whether a module's method takes activations."""
    is_hook = method in ("__call__", "message", "aggregate", "edge_update")
    return is_hook or method.lstrip("_").startswith("forward")


def is_common_method(method: str) -> bool:
    """Whether other libraries and people's own classes share this name with a tensor's method."""
    return method in _COMMON_METHODS


def seeds_everything(function: str) -> bool:
    """Whether a function that is out of view seeds all the global generators."""
    is_likely = "seed" in function or function.startswith("make_")  # Faster than the pattern.
    return is_likely and function != "manual_seed" and bool(_SEEDER.fullmatch(function))


def starts_a_worker(function: str) -> bool:
    return "worker" in function


def collates_samples(function: str) -> bool:
    return "collate" in function


def fills_tensors(function: str) -> bool:
    """Whether it may initialise a module's tensors without being given them."""
    return bool(_INITIALISER.search(function))


def sorts(function: str) -> bool:
    return "sort" in function


def shows_a_message(function: str) -> bool:
    return function in ("print", "warn", "warning", "info", "debug", "error")


# Classes


def is_class(word: str) -> bool:
    return word[:1].isupper()


def is_exception(cls: str) -> bool:
    return cls.endswith(("Error", "Exception"))


def is_set_type(dotted: str) -> bool:
    return dotted.endswith(("set", "Set")) and "ataset" not in dotted


def is_module_class(dotted: str) -> bool:
    """Whether a library's class is an ``nn.Module``."""
    return dotted.startswith(_MODULE_PACKAGES) or dotted.endswith(_MODULE_CLASSES)


def is_other_than_a_module(dotted: str) -> bool:
    """Whether a library's class is no ``nn.Module``, though its subclasses have a ``forward``."""
    return dotted.endswith("Function") or dotted.startswith(("flax", "jax"))


# Files and packages


def is_test_file(path: str) -> bool:
    return bool(_TEST_FILE.search(path))


def is_built_on_torch(library: str) -> bool:
    return "torch" in library or library in ("lightning", "e3nn")
