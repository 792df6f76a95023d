"""Python runs this in each process that a test starts with this folder on its path."""

import os

if "BRIEF_TIMINGS" in os.environ:
    from support.brief import shorten_on_import

    shorten_on_import()
