"""A picture of captioned rows of images."""

from matplotlib.figure import Figure

from plmrf.io.write import build_contact_sheet

COLUMNS = 16


def save_strips(strips, path):
    """`strips` maps each caption to a stack of images."""
    figure = Figure((9.5, 0.92 * len(strips)), layout="constrained")
    for axes, (caption, images) in zip(figure.subplots(len(strips)), strips.items()):
        axes.imshow(build_contact_sheet(images[:COLUMNS], COLUMNS, scale=3), cmap="gray", vmin=0, vmax=255)
        axes.set_title(caption, loc="left", fontsize=11, pad=3)
        axes.set_axis_off()
    figure.savefig(path, dpi=150, metadata={"Software": None})
