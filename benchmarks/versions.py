"""Time one call under version 0.1.0 and under this checkout, each in a warm process of its own."""

import os
import pickle
import sys
import tempfile
import warnings
from pathlib import Path

import plmrf
from benchmarks.harness import run_process, time_interleaved

ROOT = Path(__file__).parent.parent
RELEASE_DIRECTORY = ROOT / "build/release"  # `make bench` extracts it from git.


def time_versions(create_job, *arguments):
    """Return the times and results of the release, then of this checkout. `create_job` returns the call to time."""
    outcomes = []
    for directory in (RELEASE_DIRECTORY, ROOT):
        with tempfile.NamedTemporaryFile(delete_on_close=False) as file:
            pickle.dump((create_job, arguments), file)
            file.close()
            environment = os.environ | {"PYTHONPATH": f"{directory}{os.pathsep}{ROOT}"}
            run_process(sys.executable, "-P", "-m", "benchmarks.versions", file.name, env=environment)
            outcomes.append(pickle.loads(Path(file.name).read_bytes()))
    times, results, versions = zip(*outcomes)
    if versions[0] == versions[1]:
        raise SystemExit(f"{RELEASE_DIRECTORY} does not hold the release. Run `make bench`.")
    return times, results


if __name__ == "__main__":
    warnings.simplefilter("ignore", plmrf.Notice)
    create_job, arguments = pickle.loads((path := Path(sys.argv[1])).read_bytes())
    (seconds,), (result,) = time_interleaved(create_job(*arguments), round_count=3, timeout=4)
    path.write_bytes(pickle.dumps((seconds, result, plmrf.__version__)))
