import compileall
import importlib
import sys
import warnings

import plmrf

GROUPS = ("fit", "gibbs", "release", "critical", "log_z", "denoise", "textures", "reading", "commands")

# An installed package is byte-compiled, and a checkout may not be.
compileall.compile_dir(plmrf.__path__[0], quiet=1)
warnings.simplefilter("ignore", plmrf.Notice)
for group in sys.argv[1:] or GROUPS:
    if group not in GROUPS:
        sys.exit(f"There is no group {group}. Choose from {', '.join(GROUPS)}.")
    print(f"\n### {group}\n")
    importlib.import_module(f"benchmarks.{group}").main()
