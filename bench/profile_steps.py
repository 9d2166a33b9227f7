#!/usr/bin/env python3
"""Prints where each kind of step spends its time, from a file that `moat serve --trace-file` wrote."""

import argparse
import json
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path)
    parser.add_argument("--least", type=int, default=2, help="leave out kinds that ran fewer times")
    args = parser.parse_args()

    steps = [event for event in json.loads(args.trace.read_text())["traceEvents"] if event["name"] == "step"]
    for step in sorted(steps, key=lambda step: step["ts"]):
        count = step["args"]["steps_like_it"]
        if count < args.least:
            continue
        print(f"\nA step of {step['dur'] / 1e3:.2f} ms at {step['ts'] / 1e6:.1f} s, one of {count}")
        print(f"{'ms':>9}{'share':>7}{'launches':>10}{'us each':>10}  kernel")
        for name, total in sorted(step["args"]["by_kernel"].items(), key=lambda item: -item[1]["us"]):
            us, launches = total["us"], total["launches"]
            print(f"{us / 1e3:9.3f}{us / step['dur']:7.1%}{launches:10}{us / launches:10.1f}  {name[:90]}")


if __name__ == "__main__":
    main()
