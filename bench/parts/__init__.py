"""The parts of targets.py. Each is a function of a Setup that prints rows of the table."""

import sys

from k3_preset import ROOT

sys.path.insert(0, str(ROOT / "conformance"))
