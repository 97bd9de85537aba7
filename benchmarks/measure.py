"""What the benchmarks share: measuring one command, and recording figures with their conditions."""

import json
import os
import platform
import subprocess
import sys
import threading
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import psutil

ROOT = Path(__file__).resolve().parents[1]
_CPU = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
# A CPU that only emulates bfloat16 trains several times slower in it than in float32.
HAS_BFLOAT16 = "avx512_bf16" in _CPU
PRECISION: Literal["bf16", "no"] = "bf16" if HAS_BFLOAT16 else "no"


def current_commit() -> str:
    """That of this checkout, with "+changes" if its code has been edited since."""

    def git(*arguments: str) -> str:
        return subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, text=True).stdout.strip()

    installed = find_spec("modeling_demogen")
    if installed and not Path(str(installed.origin)).resolve().is_relative_to(ROOT):
        sys.exit(f"{sys.executable} runs {installed.origin}, which is not of this checkout; use {ROOT}/.venv")
    edited = git("status", "--porcelain", "--", "*.py", ":!tests")
    return git("rev-parse", "--short", "HEAD") + "+changes" * bool(edited)


# Those that have done a part of the next result. The checkout may move on while a benchmark runs.
_STARTED_AT = current_commit()
_commits = [_STARTED_AT]


def measure_command(*command: object) -> dict[str, float]:
    """Memory is that of the child and its workers together, with pages that they share counted once.

    A child's peak memory starts at its parent's, so keep the calling process small.
    """
    _commits.append(current_commit())
    start, together, has_ended = time.perf_counter(), [0], threading.Event()

    def watch(process: psutil.Process) -> None:
        while not has_ended.wait(2):
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                together.append(sum(getattr(one.memory_full_info(), "pss", 0) for one in family))

    with subprocess.Popen(list(map(str, command)), stdout=sys.stderr) as child:
        threading.Thread(target=watch, args=[psutil.Process(child.pid)], daemon=True).start()
        _, status, usage = os.wait4(child.pid, 0)
    has_ended.set()
    if status:
        sys.exit(f"failed: {' '.join(map(str, command))}")
    alone = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {
        "wall_seconds": round(time.perf_counter() - start, 1),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1),
        "peak_megabytes": round(max(alone, *together) / 1e6),
    }


def measure(*arguments: object) -> dict[str, float]:
    """Run `demogen ...`. An `--out` that is resumed is also the work of the commits that began it."""
    if "--out" in arguments:
        out = Path(str(arguments[arguments.index("--out") + 1]))
        note = out.with_name(f".{out.name}.commits")
        earlier = note.read_text().split() if out.exists() and note.exists() else []
        out.parent.mkdir(parents=True, exist_ok=True)
        note.write_text(" ".join([*earlier, current_commit()]))
        _commits.extend(earlier)
    return measure_command(sys.executable, "-m", "demogen", *arguments)


def read(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


def sizes(folder: Path) -> dict[str, int]:
    return read(folder / "demogen.json")["sizes"]


def record(name: str, figures: dict[str, Any]) -> None:
    """Write results/NAME.json."""
    models = (line.partition(":")[2].strip() for line in _CPU.splitlines() if line.startswith("model name"))
    arguments = [
        Path(argument).name if Path(argument).is_absolute() else argument for argument in sys.argv[1:]
    ]
    conditions = {
        "command": " ".join(["python", f"benchmarks/{Path(sys.argv[0]).name}", *arguments]),
        "commit": " ".join(dict.fromkeys(_commits)),
        "hardware": f"{os.cpu_count()} cores of {next(models, platform.machine())}",
        "has_bfloat16": HAS_BFLOAT16,
        "load_average": round(os.getloadavg()[1], 1),
    }
    path = ROOT / "results" / f"{name}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(conditions | figures, indent=1) + "\n", encoding="utf-8")
    _commits[:] = [_STARTED_AT]
    print(f"wrote results/{name}.json", file=sys.stderr)
