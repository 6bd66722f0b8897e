"""Small-sample corrections, and the step of systematic samples."""

lazy from scipy import special

_NORMAL_QUANTILE = 1.959964
_MIN_SERIES_DEGREES = 10

GOLDEN_RATIO = (1 + 5**0.5) / 2  # Its multiples, modulo 1, are evenly spread and never periodic.


def compute_student_factor(degrees_of_freedom: float) -> float:
    """Return t(0.975) / 1.96, which makes an estimate ± 1.96 errors a 95% interval however few the groups are."""
    z, degrees = _NORMAL_QUANTILE, degrees_of_freedom
    if degrees < _MIN_SERIES_DEGREES:
        return float(special.stdtrit(degrees, 0.975)) / z
    # The Cornish–Fisher series avoids SciPy's import in the common case.
    return 1 + (z**2 + 1) / (4 * degrees) + (5 * z**4 + 16 * z**2 + 3) / (96 * degrees**2)
