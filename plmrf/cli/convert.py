"""plmrf convert"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import click

from plmrf.cli.help import GroupedCommand
from plmrf.cli.options import (
    add_common_options,
    add_image_output_option,
    add_reading_options,
    pop_reading_options,
    print_status,
)
lazy from plmrf.core.validation import validate_jobs
lazy from plmrf.data.batch import Batch
lazy from plmrf.data.opening import open_dataset
lazy from plmrf.data.summary import describe_record
lazy from plmrf.io.write import ImageStack, check_image_output, stores_spatial_reference, write_images


@click.command("convert", cls=GroupedCommand, short_help="Write images as the other commands read them.")
@click.argument("data", nargs=-1, required=True)
@add_image_output_option
@add_reading_options()
@add_common_options
def command(data: tuple[str, ...], output: str, jobs: int | None, **options: Any) -> None:
    """Write the images in DATA exactly as the other commands read them.

    \b
    Examples:
      plmrf convert masks/ --select :64 -o look.png
      plmrf convert train-images-idx3-ubyte.gz --where train-labels-idx1-ubyte.gz=3 -o threes.npy
    """
    dataset = open_dataset(data, pop_reading_options(options), jobs=validate_jobs(jobs))
    image_count, pixel_count = dataset.size_hint
    # The pixel count is exact only if the image count is.
    check_image_output(output, dataset.paths, pixel_count if image_count else 0)
    spatial_reference = dataset.spatial_reference if stores_spatial_reference(output) else None

    def build_stacks(batches: Iterator[Batch]) -> Iterator[ImageStack]:
        for batch in batches:
            yield ImageStack(
                values=batch.pixels,
                get_names=partial(dataset.get_output_names, batch.ids),
                mask=batch.observed,
                continues_volume=bool(batch.slab_start),
            )

    dataset.scan(lambda batches: write_images(output, build_stacks(batches), spatial_reference))
    print_status(describe_record(dataset.summary.build_record()))
