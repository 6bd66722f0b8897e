"""plmrf sample"""

from typing import Any

import click

from plmrf.cli.help import GroupedCommand
from plmrf.cli.options import (
    add_budget_option,
    add_common_options,
    add_image_output_option,
    add_label_option,
    add_raster_options,
    add_reading_options,
    add_seed_option,
    pop_reading_options,
    print_status,
)
from plmrf.core.errors import NotConvergedError
from plmrf.core.limits import DEFAULT_SAMPLE_COUNT, DEFAULT_SAMPLES_PER_MEAN
lazy from plmrf.api.options import load_model
lazy from plmrf.api.sample import run_sampling
lazy from plmrf.api.sampling_plan import SampleOptions, plan_sampling
lazy from plmrf.core.validation import open_context
lazy from plmrf.data.evidence import open_sampling_inputs
lazy from plmrf.io.atomic import get_unconverged_path
lazy from plmrf.io.write import check_image_output, stores_spatial_reference, write_images


@click.command("sample", cls=GroupedCommand, short_help="Draw images from a model.")
@click.argument("model_path", metavar="MODEL")
@add_image_output_option
@click.option(
    "-n",
    "--count",
    type=int,
    metavar="COUNT",
    help=f"Images to draw: {DEFAULT_SAMPLE_COUNT} by default, 1 for each given image, "
    f"{DEFAULT_SAMPLES_PER_MEAN} for a --mean.",
)
@click.option("--shape", metavar="RxC", help="The size to draw (DxRxC for a volume); the training size by default.")
@click.option("--sweeps", type=int, metavar="K", help="Run exactly K Gibbs sweeps, with no check of equilibrium.")
@click.option("--start", metavar="random|zeros|ones|FILE", help="The initial state of the chains of --sweeps.")
@click.option("--given", metavar="IMAGE", help="Images to complete or restore. Alone: a map of probabilities.")
@click.option("--known", metavar="MASK", help="1 where the given pixels are known.")
@click.option("--noise", type=float, metavar="P", help="The probability that a given pixel was flipped.")
@click.option("--points", metavar="FILE.csv", help="Known pixels, as rows of [depth,] row, column and value.")
@click.option("--density", type=float, metavar="P", help="Hold the fraction of ones at P.")
@click.option("--mean", is_flag=True, help="Write each pixel's probability of being 1.")
@add_label_option
@add_raster_options
@add_reading_options(without=("--shape", "--volume"))
@add_seed_option
@add_budget_option
@add_common_options
def command(model_path: str, output: str, **options: Any) -> None:
    """Draw independent images from MODEL, at equilibrium unless it was fitted by short runs.

    The reading options apply to --given.

    \b
    Examples:
      plmrf sample model.json -n 64 -o samples.png
      plmrf sample model.json --given noisy.npy --noise 0.1 --mean -o restored.npy
      plmrf sample model.json --given photo.png --known top-half.png -n 8 -o filled.png
    """
    settings = SampleOptions(**{name: options.pop(name) for name in SampleOptions.__annotations__})
    model = load_model(model_path, label=options.pop("label"))
    model.check_covariate_names(options["covariates"])
    with open_context(options.pop("seed"), options.pop("jobs"), options.pop("budget")) as context:
        reading = pop_reading_options(options)
        inputs = open_sampling_inputs(reading, **options, jobs=context.jobs, training=model.training_record)
        plan, paths = (
            plan_sampling(model, inputs, settings),
            [model_path, str(settings.start), str(settings.points), *inputs.paths],
        )
        check_image_output(output, paths, plan.output_pixel_count)
        samples = run_sampling(plan, context)
    print_status(samples.description)
    spatial_reference = inputs.spatial_reference if stores_spatial_reference(output) else None
    if not samples.failure_message:
        write_images(output, samples.stacks, spatial_reference)
        return
    path = get_unconverged_path(output, "samples.npy")
    check_image_output(path, paths)
    write_images(path, samples.stacks, spatial_reference)
    raise NotConvergedError(f"{samples.failure_message} The images so far are in {path}.")
