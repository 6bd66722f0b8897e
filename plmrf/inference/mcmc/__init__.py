"""Markov chain Monte Carlo: chain states, transitions, convergence diagnostics and annealing."""
