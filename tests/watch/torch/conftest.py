from tests.torch.scripts import *  # noqa: F403 - the fixtures
from tests.watch.blocks import *  # noqa: F403
