"""`FASTREACTOR_EFFORT=20 pytest tests/robustness --timeout=0` runs about twenty times as long."""

import os

EFFORT = int(os.environ.get("FASTREACTOR_EFFORT", "1"))
