"""The host's share of the work: scheduling, serving and loading."""

import json
import re
import shutil
import time
from pathlib import Path

import k3_preset
import load

from parts.setup import Setup
from parts.table import row
from server import serve

STREAMS = 256
TARGET_MS = 0.3
WINDOW_SECONDS = 2
START_UP_LAYERS, START_UP_EXPERTS = 5, 448


def scheduler(setup: Setup) -> None:
    """With a fake executor, whose time is left out."""
    for line in setup.output_of("scheduler/scheduler_bench").splitlines()[1:]:
        workload, median, worst = line.rsplit(maxsplit=2)
        work = f"Scheduler's step, {STREAMS} streams, {workload}"
        row(work, float(median) / 1e3, "ms", target=TARGET_MS, note=f"99th percentile {float(worst) / 1e3:.2f}")


def thread_seconds(pid: int) -> dict[str, float]:
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return {task.name: int((task / "schedstat").read_text().split()[0]) / 1e9 for task in tasks}


def host_time(setup: Setup) -> None:
    client = setup.rehearsal("--max-running-requests", str(STREAMS))

    def measure() -> None:
        def sample() -> tuple[float, float, float, dict[str, float]]:
            """Just after a step has been counted, so that the window holds whole ones."""
            first = client.metric("moat:decode_steps_total")
            while (steps := client.metric("moat:decode_steps_total")) == first:
                pass
            return steps, time.perf_counter(), client.metric("moat:decode_seconds_total"), thread_seconds(client.pid)

        before = sample()
        time.sleep(WINDOW_SECONDS)
        threads_after = thread_seconds(client.pid)
        quiet_seconds = time.perf_counter() - before[1]
        after = sample()
        steps, seconds, gpu_seconds = (end - start for start, end in zip(before[:3], after[:3], strict=True))
        step_ms, idle_ms = 1e3 * seconds / steps, 1e3 * (seconds - gpu_seconds) / steps
        note = f"of a step of {step_ms:.1f} ms"
        row(f"Host time that the GPU waits for, {STREAMS} streams", idle_ms, "ms", target=TARGET_MS, note=note)
        shares = sorted((end - before[3].get(name, 0)) / quiet_seconds for name, end in threads_after.items())
        note = f"the busiest threads take {', '.join(f'{share * step_ms:.2f}' for share in shares[:-4:-1])}"
        row("Processor time a step, with polling and sockets", sum(shares) * step_ms, "ms", note=note)

    load.while_decoding(client.port, STREAMS, 64, k3_preset.VOCABULARY, measure)


def start_up(setup: Setup) -> None:
    """A checkpoint of a few layers that has just been written, and so is in the page cache."""
    from parts.quick_checkpoint import write_quick_checkpoint

    link_rate = setup.kernel_bench("--ceilings")[0]["upload_bytes_per_second"] / 1e9
    folder = setup.scratch / "start-up"
    write_quick_checkpoint(k3_preset.short_rank_config(START_UP_LAYERS, START_UP_EXPERTS), folder)
    start = time.perf_counter()
    with serve([setup.moat, "serve", "--device", "cuda", "--max-total-tokens", "4096"], folder) as client:
        note = f"ready {time.perf_counter() - start:.1f} s after the start"
        loaded = re.search(r"loaded .* of weights in .*, at ([\d.]+) GB/s", client.log())
    assert loaded, "the server's log does not give the rate of loading"
    size = json.loads((folder / "model.safetensors.index.json").read_text())["metadata"]["total_size"]
    shutil.rmtree(folder)
    work = f"Loading {size / 1e9:.1f} GB of weights from the page cache"
    row(work, float(loaded[1]), "GB/s", floor=link_rate, target=link_rate / 2, note=note)
