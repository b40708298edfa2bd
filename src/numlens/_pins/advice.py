"""What to add to a program in place of each pin, in the terms of the framework that it uses."""

from collections.abc import Collection

from numlens._pins.pins import Pin

_SEEDS = (Pin.RANDOM, Pin.NUMPY, Pin.TORCH)
# The first row whose frameworks are all in use, and that has the pin, decides.
_LINES: list[tuple[set[str], dict[Pin, str]]] = [
    (
        {"Lightning", "Hydra"},
        {
            Pin.DETERMINISTIC: "`+trainer.deterministic=true` on the command line",
            Pin.CUDNN: "`++trainer.benchmark=false` on the command line",
        },
    ),
    (
        {"Lightning"},
        {
            **dict.fromkeys(
                _SEEDS, "`lightning.seed_everything({seed}, workers=True)` at the start"
            ),
            Pin.DETERMINISTIC: "`Trainer(deterministic=True)`",
            Pin.CUDNN: "`Trainer(benchmark=False)`",
        },
    ),
    (
        {"Transformers"},
        {
            **dict.fromkeys(_SEEDS, "`transformers.set_seed({seed})` before the model is built"),
            **dict.fromkeys(
                (Pin.DETERMINISTIC, Pin.CUDNN), "`TrainingArguments(full_determinism=True)`"
            ),
        },
    ),
    (
        set(),
        {
            Pin.RANDOM: "`random.seed({seed})` at the start",
            Pin.NUMPY: "`numpy.random.seed({seed})` at the start",
            Pin.TORCH: "`torch.manual_seed({seed})` at the start",
            Pin.ENTROPY: "a seed to each new generator, as in `default_rng({seed})`",
            Pin.HASHES: "`PYTHONHASHSEED={seed}` in the shell, or `sorted()` around each set",
            Pin.DETERMINISTIC: "`torch.use_deterministic_algorithms(True)` at the start",
            Pin.CUDNN: "`torch.backends.cudnn.benchmark = False` where it is now turned on",
        },
    ),
]


def line_to_add(pin: Pin, seed: int, frameworks: Collection[str]) -> str:
    """A phrase that follows "Add"."""
    rows = (lines for needed, lines in _LINES if needed <= set(frameworks) and pin in lines)
    return next(rows)[pin].format(seed=seed)
