"""wolff.py SIDE J: print the time of one step of mcising's Wolff sampler, and a series of two observables."""

import json
import sys
import time

import mcising
import numpy as np

STEP_COUNT = 6000

simulation = mcising.IsingSimulation(int(sys.argv[1]), float(sys.argv[2]), 0, 0, 0, 0, "wolff")
simulation.set_spins(np.ones_like(simulation.get_spins()))
simulation.sweep(STEP_COUNT // 10, temperature=1.0)
series, seconds = [], 0.0
for _ in range(STEP_COUNT):
    start = time.perf_counter()
    simulation.sweep(1, temperature=1.0)
    seconds += time.perf_counter() - start
    spins = simulation.get_spins()
    series.append([abs(spins.mean()), sum(np.mean(spins == np.roll(spins, 1, axis)) for axis in (0, 1))])
print(json.dumps({"step_seconds": seconds / STEP_COUNT, "series": series}))
