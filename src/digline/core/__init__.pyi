from digline.catalog import *  # noqa: F403
