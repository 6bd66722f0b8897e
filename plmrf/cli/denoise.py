"""plmrf denoise"""

from typing import Any

import click

from plmrf.cli.help import GroupedCommand
from plmrf.cli.options import (
    OUTPUT_PATH,
    add_budget_option,
    add_common_options,
    add_image_output_option,
    add_raster_options,
    add_reading_options,
    add_seed_option,
    check_outputs,
    pop_reading_options,
    print_status,
)
from plmrf.core.errors import NotConvergedError
from plmrf.core.options import Decoding
lazy from plmrf.api.denoise import DenoiseOptions, denoise_dataset, open_noisy_dataset
lazy from plmrf.core.validation import open_context
lazy from plmrf.io.atomic import get_unconverged_path
lazy from plmrf.io.write import check_image_output, stores_spatial_reference, write_images
lazy from plmrf.models.model import Model
lazy from plmrf.models.summary import describe_hidden_model


@click.command("denoise", cls=GroupedCommand, short_help="Restore or segment noisy images.")
@click.argument("data", nargs=-1, required=True)
@add_image_output_option
@click.option("--mean", is_flag=True, help="Write each pixel's posterior probability of being 1.")
@click.option(
    "--method",
    type=click.Choice([*map(str, Decoding)]),
    default=Decoding.MARGINAL.value,
    help="The thresholded posterior mean (the default), the exact MAP, or two approximations.",
)
@click.option(
    "--model", "model_path", metavar="MODEL", help="The prior, and the noise if it has one; estimated by default."
)
@click.option("--noise", type=float, metavar="P", help="The flip rate, or for grey input the standard deviation.")
@click.option("--save-model", type=OUTPUT_PATH, metavar="FILE.json", help="Write the prior and the noise.")
@add_raster_options
@add_reading_options()
@add_seed_option
@add_budget_option
@add_common_options
def command(data: tuple[str, ...], output: str, model_path: str | None, save_model: str | None, **options: Any) -> None:
    """Restore the noisy binary images in DATA, or segment grey ones. The brighter class is 1.

    \b
    Examples:
      plmrf denoise noisy.tif -o clean.tif
      plmrf denoise scan.tif --volume --mean -o probability.tif --save-model scan.json
    """
    model = Model.load(model_path) if model_path else None
    settings = DenoiseOptions(model=model, **{name: options.pop(name) for name in ("noise", "method", "mean")})
    failure = None
    with open_context(options.pop("seed"), options.pop("jobs"), options.pop("budget")) as context:
        dataset = open_noisy_dataset(data, pop_reading_options(options), settings, context, **options)
        inputs = [*dataset.paths, *filter(None, [model_path])]
        check_image_output(output, inputs)
        check_outputs({"--save-model": save_model}, inputs, others={"--output": output})
        try:
            restoration = denoise_dataset(dataset, settings, context)
        except NotConvergedError as error:
            if error.result is None:
                raise
            restoration, output, save_model = error.result, get_unconverged_path(output, "restored.npy"), None
            failure = NotConvergedError(f"{error} The images so far are in {output}.")
            check_image_output(output, inputs)
    print_status(f"{describe_hidden_model(restoration.model)}\n{restoration.description}")
    spatial_reference = dataset.spatial_reference if stores_spatial_reference(output) else None
    write_images(output, restoration.stacks, spatial_reference, keeps_single_image=True)
    if save_model:
        restoration.model.save(save_model)
    if failure:
        raise failure
