"""The error for a private name of JAX that numlens cannot do without."""

import jax

from numlens._errors import NumlensError


def no_longer_offered(what: str) -> NumlensError:
    return NumlensError(
        f"JAX {jax.__version__} no longer offers {what}, which numlens needs here. "
        "Upgrade numlens, or use an earlier JAX."
    )
