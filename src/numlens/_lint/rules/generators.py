"""The three global generators: the calls that seed them, and the calls that draw from them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from numlens._lint import conventions
from numlens._lint.rules.check import Checker
from numlens._lint.semantic.model import Target
from numlens._lint.semantic.tensors import device_of
from numlens._lint.semantic.views import CallSite

TORCH, NUMPY, PYTHON = "torch", "numpy", "random"
TITLES = {TORCH: "PyTorch's", NUMPY: "NumPy's", PYTHON: "the random module's"}
SEED_CALLS = {TORCH: "torch.manual_seed", NUMPY: "numpy.random.seed", PYTHON: "random.seed"}

_ALL = (TORCH, NUMPY, PYTHON)
SEEDERS = {
    **{name: (generator,) for generator, name in SEED_CALLS.items()},
    "torch.set_rng_state": (TORCH,),
    "torch.default_generator.manual_seed": (TORCH,),
    "numpy.random.set_state": (NUMPY,),
    "random.setstate": (PYTHON,),
    "lightning.seed_everything": _ALL,
    "torch_geometric.seed_everything": _ALL,
    "torch_geometric.seed.seed_everything": _ALL,
    "transformers.set_seed": _ALL,
    "transformers.enable_full_determinism": _ALL,
    "accelerate.set_seed": _ALL,
    "monai.set_determinism": _ALL,
    "mmengine.set_random_seed": _ALL,
    "timm.random_seed": _ALL,
    "ignite.manual_seed": _ALL,
}
_DRAWS = {
    "torch": """rand randn randint randperm rand_like randn_like randint_like normal bernoulli
        multinomial poisson""",
    "torch.nn.init": """uniform_ normal_ trunc_normal_ xavier_uniform_ xavier_normal_
        kaiming_uniform_ kaiming_normal_ orthogonal_""",
    "torch.utils.data": "random_split RandomSampler SubsetRandomSampler WeightedRandomSampler",
    "numpy.random": """rand randn randint random random_sample sample choice shuffle permutation
        normal standard_normal uniform beta binomial poisson exponential gamma dirichlet lognormal
        multinomial multivariate_normal laplace geometric triangular""",
    "random": """random randint randrange choice choices sample shuffle uniform gauss normalvariate
        betavariate expovariate triangular getrandbits""",
}
_DRAWERS = {
    f"{module}.{word}": module.partition(".")[0]
    for module, words in _DRAWS.items()
    for word in words.split()
}
_SPLITTERS = ("sklearn.model_selection.train_test_split", "sklearn.utils.shuffle")
# Layers draw their first weights as they are built.
_LAYERS = """Linear Bilinear Conv1d Conv2d Conv3d ConvTranspose1d ConvTranspose2d ConvTranspose3d
    Embedding EmbeddingBag RNN LSTM GRU LSTMCell GRUCell MultiheadAttention Transformer
    TransformerEncoderLayer TransformerDecoderLayer""".split()  # noqa: SIM905

_MODELS = re.compile(
    r"torchvision\.models\.[a-z0-9_.]+|timm\.create_model|torch_geometric\.nn\.\w+Conv"
)
_FILLS = ("normal_", "uniform_", "random_", "bernoulli_", "exponential_")


class Event(NamedTuple):
    """A call that seeds a generator or draws from it, and the name to report it by."""

    call: CallSite
    generator: str
    name: str
    is_layer: bool = False


def seeds(checker: Checker) -> Iterator[Event]:
    guessed = list(filter(conventions.seeds_everything, checker.project.called_words()))
    words = {name.rpartition(".")[2] for name in SEEDERS} | set(guessed)
    for call in checker.project.calls_of(words):
        targets, word = checker.model.targets(call), call.word
        for target in targets:
            if target.name in SEEDERS and not is_seedless(target):
                yield from (Event(call, name, target.name) for name in SEEDERS[target.name])
        names = [target.name for target in targets]
        in_view = any(not name or name in SEEDERS or name.startswith("torch.") for name in names)
        if word in guessed and not in_view and call.calls_an_import:
            yield from (Event(call, name, word) for name in _ALL)


def is_seedless(target: Target) -> bool:
    """Whether a call that takes a seed is given none."""
    arguments = target.arguments
    if target.name == "lightning.seed_everything" or arguments.is_open:
        return False  # Without a seed, Lightning's is 0.
    return arguments.first is None or arguments.value(arguments.first).literal is None


def draws(checker: Checker) -> Iterator[Event]:
    words = {name.rpartition(".")[2] for name in (*_DRAWERS, *_SPLITTERS)}
    for call in checker.project.calls_of(_FILLS):
        if call.receiver is not None and "generator" not in call.keywords:
            yield Event(call, TORCH, call.word)
    cuda_is_seeded = any(
        target.name.startswith("torch.cuda.")
        for call in checker.project.calls_of(["manual_seed", "manual_seed_all"])
        for target in checker.model.targets(call)
    )
    for call in checker.project.calls_of({*words, *_LAYERS, "DataLoader"}):
        for target in checker.model.targets(call):
            name, given = target.name, target.arguments.keywords
            if name in _SPLITTERS:
                shuffles = target.arguments.at(None, "shuffle").literal is not False
                if "random_state" not in given and "**" not in given and shuffles:
                    yield Event(call, NUMPY, name)
            elif "generator" in given or (cuda_is_seeded and _is_on_cuda(target)):
                continue
            elif name in _DRAWERS:
                if not (name.endswith("random_split") and len(target.arguments.positional) > 2):
                    yield Event(call, _DRAWERS[name], name)
            elif name.endswith(".DataLoader") and name.startswith("torch"):
                if target.arguments.at(2, "shuffle").literal is True:
                    yield Event(call, TORCH, name)
            elif name.startswith("torch.nn.") and name.rpartition(".")[2] in _LAYERS:
                yield Event(call, TORCH, name, is_layer=True)


def builds_a_model(target: Target) -> bool:
    """Whether it is a library's network or layer that starts from random weights."""
    given = (target.arguments.get(None, name) for name in ("weights", "pretrained"))
    is_trained = any(value is not None and value.literal not in (None, False) for value in given)
    return bool(_MODELS.fullmatch(target.name)) and not is_trained


def loads_in_workers(checker: Checker) -> bool:
    """Whether every DataLoader has workers, each of which seeds all three from PyTorch's."""
    counts = [
        target.arguments.get(5, "num_workers")
        for call in checker.project.calls_of(["DataLoader"])
        for target in checker.model.targets(call)
    ]
    return bool(counts) and all(count is not None and count.literal != 0 for count in counts)


def _is_on_cuda(target: Target) -> bool:
    return device_of(target.arguments.at(None, "device")) == "cuda"
