"""Every row, with its contenders and its targets."""

from bench.suites import library, scaling, serving

SUITES = [*serving.SUITES, *library.SUITES, *scaling.SUITES]
ROWS = [row for suite in SUITES for row in suite.rows]
HEADLINES = ["echo-100x32x64", "echo-16x256x16", "echo-100x1x64"]
