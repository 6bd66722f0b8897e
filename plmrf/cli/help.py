"""Help pages whose options are grouped in sections, the common ones first."""

import click

# A command's other options come first, under "Options".
_SECTIONS = frozendict(
    {
        "Model": "--neighbours --offset --long-offsets --cliques --boundary --dimensions --no-field",
        "Estimation": "--ridge --validation --block --cd-steps --init --trace",
        "Rasters": "--mask --covariate",
        "Reading": "--variable --columns --transpose --volume --where --select --tile --ignore --threshold "
        "--foreground --invert",
        "Running": "--seed --budget --jobs --quiet --help",
    }
)


class GroupedCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {title: [] for title in ("Options", *_SECTIONS)}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                titles = (title for title, names in _SECTIONS.items() if set(parameter.opts) & set(names.split()))
                sections[next(titles, "Options")].append(record)
        for title, records in sections.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)
