from tests.torch.scripts import *  # noqa: F403 - the fixtures
