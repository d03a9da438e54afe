"""Run a command, and write its wall time, CPU time and peak memory to a file as JSON.

Usage: python -I -S launch.py FIGURES_FILE TIMEOUT_S COMMAND...

Linux counts the memory of whatever starts a process into that process's peak. So a script that
holds much data starts its commands through this one, which holds about 10 MB.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path


def main() -> None:
    figures_file, timeout_s, *command = sys.argv[1:]
    start = time.perf_counter()
    child = os.posix_spawnp(command[0], command, os.environ)

    def give_up(*_: object) -> None:
        print(f"timed out after {timeout_s} s", file=sys.stderr)
        os.kill(child, signal.SIGKILL)

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(int(timeout_s))
    _, status, usage = os.wait4(child, 0)
    signal.alarm(0)
    figures = {
        "wall_s": time.perf_counter() - start,
        "cpu_s": usage.ru_utime + usage.ru_stime,
        "peak_mb": usage.ru_maxrss // 1024,
    }
    Path(figures_file).write_text(json.dumps(figures))
    code = os.waitstatus_to_exitcode(status)
    sys.exit(code if code >= 0 else 128 - code)


if __name__ == "__main__":
    main()
