from tests.watch.blocks import *  # noqa: F403 - the fixtures
