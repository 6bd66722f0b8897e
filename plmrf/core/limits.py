"""The size limits in docs/limits.md, and the defaults of options. This module imports nothing."""

# Files
MAX_IMAGE_PIXELS = 2**32
MAX_SHEET_PIXELS = 2**28
BATCH_PIXELS = 2**22

# Models
MAX_OFFSET_COUNT = 160
MAX_OFFSET_LENGTH = 1024
MAX_HESSIAN_ENTRIES = 2**27
MAX_LATENT_WIDTH = 64
MAX_SHORT_RUN_SWEEPS = 2**16

# Mixtures: the components over all labels, their coefficients, and their responsibilities for the images
MAX_COMPONENT_COUNT = 1024
MAX_MIXTURE_COEFFICIENTS = 2**25
MAX_RESPONSIBILITIES = 2**27
MAX_STORED_PIXELS = 2**33

# Maximum likelihood: the sites of one lattice, and of all distinct fields together
MAX_LIKELIHOOD_SITES = 2**22
MAX_LIKELIHOOD_FIELD_SITES = 2**23
MAX_IMPUTED_PIXELS = 2**26

# log Z
MAX_CONTRACTION_SITES = 2**20
MAX_ANNEALING_SITES = 2**16
MAX_PARTITION_CACHE_SITES = 2**26

# Sampling
MAX_SAMPLE_SITES = 2**29
MAX_SAMPLE_PIXELS = 2**32
MAX_PILOT_SITES = 2**26

# Denoising
MAX_DENOISED_PIXELS = 2**31
MAX_GRAPH_CUT_SITES = 2**22

# Options
MAX_JOBS = 256
MAX_BUDGET = 1e6
MAX_DEFAULT_JOBS = 4  # More threads gain little, and each holds a batch in memory.
DEFAULT_SEED = 0
DEFAULT_SAMPLE_COUNT = 16
DEFAULT_SAMPLES_PER_MEAN = 256
