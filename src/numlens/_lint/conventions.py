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
    INDEX_ROWS = auto()
    """Each row is distinct in itself, as a sample's best classes are."""
    EDGE_INDEX = auto()


_ONE = "(idx|index|ind|id)"
_MANY = "(indices|indexes|idxe?s|inds|ids)"
_SORTED = "(sort(ed|ing)?|unsort|shuffled?|restore|keep|unique)"
_EDGE_END = "edge_(src|dst|source|target|center|neighbor)"
_COUNTER = "(.*_)?(ptr|count|natoms|repeats)"

# A pattern for the whole name, its role, and whether it suggests that with no other sign that the
# value is a tensor. The first match counts.
_ROLES = (
    (r"(.*_)?(masks?|pbc)(_.*)?|(is|has)_.+|(.*_)?valid|keep|visible", Role.MASK, True),
    (r".*_arange|rev(erse)?_(edge_)?(index|idx)", Role.DISTINCT_INDEX, False),
    (r"(n|num)_.+|(.*_)?(dim|axis|size|len|rank|level|depth|step|epoch)", Role.INTEGER, False),
    (rf"(.*_)?(layer|block|stage|head|task|dataloader|start|end)_{_ONE}", Role.INTEGER, False),
    (r"(.*_)?(perm|permutation|order|argsort|arange)(_.*)?", Role.DISTINCT_INDEX, False),
    (rf"(.*_)?{_SORTED}_({_ONE}|{_MANY})|(ids|idx)_{_SORTED}", Role.DISTINCT_INDEX, False),
    (rf"(.*_)?top_?k_({_ONE}|{_MANY})", Role.INDEX_ROWS, False),
    (r"(.*_)?edge_(index|idx)", Role.EDGE_INDEX, True),
    (rf"(.*_)?(senders?|receivers?)|{_EDGE_END}", Role.INDEX_VECTOR, True),
    (r"(idx|index)_([ijklm]{1,3}|[st]|src|dst)(_triples)?|segment_ids", Role.INDEX_VECTOR, True),
    (r"(atom|node|edge)_types?(_flat)?|atomic_numbers?|species", Role.INDEX, True),
    (rf"(.*_)?inverse(_({_ONE}|{_MANY}))?", Role.INDEX, True),
    (rf"(.*_)?({_MANY}|counts|lens|sizes|seqlens|durations)|(seq_)?lengths", Role.INTEGERS, False),
    (r"(neighbou?r|nbr)(s|_list)", Role.INTEGERS, False),
    (rf"(.*_)?{_ONE}[0-9]?|(idx|index)_.+|[ij]", Role.INDEX, False),
    (rf"batch(es)?|rows?|cols?|dst|(.*_)?labels?|cluster|{_COUNTER}", Role.INDEX, False),
)
_ANY_ROLE = re.compile("|".join(f"(?P<n{n}>{row[0]})" for n, row in enumerate(_ROLES)))
_INDEX_ENDS = ("index", "idx", "indices")
_GRAPH_FIELD = re.compile(
    r"(.*_)?(atom|node|bond|angle|pair|triplet|cent(er|re)|neighbou?r|nbr|src|dst)s?_(fea_)?[a-z]+"
)
_PIXELS = re.compile(r"(^|_)(masks?|segs?|segmentation|pixels?|label_?maps?)($|_)")
_NOT_A_TENSOR = re.compile(
    r"(.*_)?(key|name|mode|config|cfg|args|kwargs|dict|list|cache|shape|device|dtype|fn|type)s?"
    r"|(use|return|with|output)_.+|training|data|batch_dict|ctx"
)
_TEXT = re.compile(
    "name|key|word|token|label|class|symbol|file|path|vocab"
    "|char|text|tag|element|categor|smiles|species|column"
    "|user|scene|speaker|language|sentence|prompt|entit|relation|stem|propert"
)
_SEEDER = re.compile(
    r"(set|fix|init|setup|reset|manual)_?(all_|global_|random_)*seeds?(_\w+)?"
    r"|seed_(all|everything|torch|rngs?)|make_(deterministic|reproducible)"
)
_SCRIPT_WORK = re.compile(
    r".*seed.*|rand.*|shuffle|sample|choices?|permutation|normal|uniform|rvs|.*_split"
    r"|DataLoader|Trainer|train"
)
_PICKER = re.compile(r"fps|f[au]rthest_?(point_?)?sampl(e|ing)|(batched_)?nms")
_RANK = re.compile(r"rank|process_index|proc_id|device_specific|(^|_)(gpu|pid)($|_id)", re.I)
_EVALUATION = re.compile(r"(^|_)(val|valid|validation|eval|test)(_|set|$)")
_INITIALISER = re.compile(r"reset|init(?!__)|load|apply|parameters|setattr")
_TEST_FILE = re.compile(r"(^|[/\\])(test_[^/\\]*|[^/\\]*_test\.py|conftest\.py)$")
_MODULE_PACKAGES = ("torch.nn.", "torch_geometric.nn.", "torchvision.models.", "e3nn.")
_MODULE_CLASSES = ("LightningModule", "PreTrainedModel", "ScriptModule", "BaseModule")
_COMMON_METHODS = frozenset(
    "gather scatter put take cumsum median nanmedian bincount stft cummax cummin bmm".split()  # noqa: SIM905
)


TRAINING_CALLS = ("backward", "fit", "zero_grad", "apply_gradients")
"""A program that makes one of these calls trains a model."""


# Values


@lru_cache(maxsize=1 << 14)
def role_of(name: str) -> tuple[Role, bool] | None:
    """What the name suggests, and whether it does so of a value not known to be a tensor."""
    match = _ANY_ROLE.fullmatch(name.strip("_").lower())
    return None if match is None else _ROLES[int(str(match.lastgroup)[1:])][1:]


def is_graph_index(field: str) -> bool:
    """Whether it is a field of a graph, or of a batch of them, with an index for each item."""
    return field == "batch" or (field.endswith(_INDEX_ENDS) and bool(_GRAPH_FIELD.fullmatch(field)))


def holds_one_choice_a_row(name: str) -> bool:
    """Whether an index of ``gather`` is named as the one action that each sample took."""
    return name.lower().endswith(("action", "actions"))


def holds_coordinates(name: str) -> bool:
    return name in ("pos", "positions", "coord", "coords", "xyz")


def holds_a_point_cloud(name: str) -> bool:
    """Whether a module's argument is named as the points that it is given, which are data."""
    return name == "xyz"


def holds_a_seed(name: str) -> bool:
    return "seed" in name.lower()


def holds_pixels(name: str) -> bool:
    """Whether a loss's argument is named as a map with a class for each pixel."""
    return bool(_PIXELS.search(name.lower()))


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


def tells_processes_apart(name: str) -> bool:
    return bool(_RANK.search(name))


def holds_an_optimizer(name: str) -> bool:
    return "optim" in name.lower() or name.lower() in ("opt", "opt_state")


def holds_a_generators_state(name: str) -> bool:
    return "rng" in name.lower() or "random" in name.lower()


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


def picks_distinct_items(function: str) -> bool:
    return bool(_PICKER.fullmatch(function))


def is_model_hook(method: str) -> bool:
    """Whether a framework calls it with a batch."""
    return method.endswith(("_step", "loss"))


def is_common_method(method: str) -> bool:
    """Whether other libraries and people's own classes share this name with a tensor's method."""
    return method in _COMMON_METHODS


def seeds_everything(function: str) -> bool:
    """Whether a function that is out of view seeds all the global generators."""
    is_likely = "seed" in function or function.startswith("make_")  # Faster than the pattern.
    return is_likely and function != "manual_seed" and bool(_SEEDER.fullmatch(function))


def seeds_a_loaders_worker(function: str) -> bool:
    return "worker" in function and ("seed" in function or "init" in function)


def belongs_in_a_script(function: str, is_packaged: bool) -> bool:
    """Whether a file that calls it at its top level is run, and not imported."""
    if function in ("parse_args", "parse_known_args", *TRAINING_CALLS):
        return True
    return not is_packaged and bool(_SCRIPT_WORK.fullmatch(function))


def runs_without_gradients(method: str) -> bool:
    """Whether it is a hook that Lightning calls with gradients off."""
    return method in ("validation_step", "test_step", "predict_step")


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
