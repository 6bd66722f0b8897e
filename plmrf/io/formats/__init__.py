"""One adapter per file format. `plmrf.io.registry` lists them."""
