"""The table of file formats. A new format is one adapter in `formats/` and one row here."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Literal

from plmrf.io.reader import ArrayReader, OutputImages, ReadRequest
from plmrf.io.source import Source
lazy from plmrf.io.formats import geotiff, gslib, idx, itk, matlab, netcdf, nifti, numpy, pillow, png, raw, text, tiff

# A reader yields the arrays of a file, each of which must be read before the next is requested.
type Reader = Callable[[Source, ReadRequest], Iterator[ArrayReader]]
type Writer = Callable[[IO[bytes], OutputImages], None]
type Family = Literal["image", "TIFF", "array", "raw", "text"]


@dataclass(frozen=True, slots=True, kw_only=True)
class FileFormat:
    """Functions are returned by `get_*`, so that an adapter is imported only when it is used."""

    family: Family  # A directory is read only if it is clear which family holds the data.
    extensions: str  # separated by spaces
    signature: bytes | None = None  # a regular expression for the start of the content
    get_reader: Callable[[], Reader]
    get_pixel_counter: Callable[[], Callable[[Source], int]] | None = None  # reads only headers
    is_streamed: bool = False  # opening a reader decodes nothing
    get_writer: Callable[[], Writer] | None = None
    output_suffixes: tuple[str, ...] = ()
    stores_no_data: bool = False
    optional_module: str | None = None

    def matches_header(self, header: bytes) -> bool:
        return self.signature is not None and re.match(self.signature, header, re.DOTALL) is not None


PNG = FileFormat(
    family="image",
    extensions="png apng",
    signature=rb"\x89PNG",
    get_reader=lambda: pillow.read_image,
    get_pixel_counter=lambda: png.count_pixels,
    get_writer=lambda: png.write_contact_sheet,
    output_suffixes=(".png",),
)
NPY = FileFormat(
    family="array",
    extensions="npy",
    signature=rb"\x93NUMPY",
    get_reader=lambda: numpy.read_npy,
    is_streamed=True,
    output_suffixes=(".npy",),
)
NPZ = FileFormat(
    family="array",
    extensions="npz",
    signature=rb"PK\x03\x04.{26}[^\0]*\.npy",
    get_reader=lambda: numpy.read_npz,
    is_streamed=True,
    get_writer=lambda: numpy.write_npz,
    output_suffixes=(".npz",),
)
IDX = FileFormat(
    family="array",
    extensions="idx",
    signature=rb"\0\0[\x08\x09\x0b-\x0e][\x01-\x04]\0",
    get_reader=lambda: idx.read_idx,
    is_streamed=True,
)
RAW = FileFormat(family="raw", extensions="raw bin", get_reader=lambda: raw.read_raw)
TEXT = FileFormat(
    family="text",
    extensions="csv tsv txt amat dat data",
    signature=rb"(?=.*\w)[^\0-\x08\x0e-\x1f\xff]*\Z",
    get_reader=lambda: text.read_text,
)

# The first row whose signature matches decides, so specific text formats precede TEXT.
FILE_FORMATS = (
    PNG,
    FileFormat(
        family="image",
        extensions="bmp gif pbm pgm ppm pnm jpg jpeg webp",
        signature=rb"BM.{4}\0{4}|GIF8[79]a|P[1-6]\s+(#|\d+\s+\d+\s)|\xff\xd8\xff|RIFF.{4}WEBP",
        get_reader=lambda: pillow.read_image,
    ),
    FileFormat(
        family="TIFF",
        extensions="tif tiff btf",
        signature=rb"II[*+]\0|MM\0[*+]",
        get_reader=lambda: tiff.read_tiff,
        get_pixel_counter=lambda: tiff.count_pixels,
        get_writer=lambda: tiff.write_tiff,
        output_suffixes=(".tif", ".tiff"),
        stores_no_data=True,
    ),
    NPY,
    NPZ,
    IDX,
    FileFormat(family="array", extensions="mat", signature=rb"MATLAB \d\.\d MAT", get_reader=lambda: matlab.read_mat),
    FileFormat(
        family="array",
        extensions="h5 hdf5 hdf he5 nc nc4 cdf",
        signature=rb"\x89HDF|CDF[\x01\x02\x05]",
        get_reader=lambda: netcdf.read_netcdf,
    ),
    FileFormat(
        family="array",
        extensions="nii",
        signature=rb".{344}n\+1\0|.{4}n\+2\0",
        get_reader=lambda: nifti.read_nifti,
        is_streamed=True,
        get_writer=lambda: nifti.write_nifti,
        output_suffixes=(".nii", ".nii.gz"),
        stores_no_data=True,
        optional_module="nibabel",
    ),
    FileFormat(family="array", extensions="nrrd nhdr", signature=rb"NRRD000", get_reader=lambda: itk.read_nrrd),
    FileFormat(
        family="array", extensions="mha mhd", signature=rb"(ObjectType|NDims) *=", get_reader=lambda: itk.read_metaimage
    ),
    FileFormat(
        family="array", extensions="asc", signature=rb"(?i)\s*ncols\s+\d", get_reader=lambda: geotiff.read_esri_ascii
    ),
    FileFormat(
        family="array",
        extensions="gslib sgems",
        signature=rb" *\d+ +\d+ +\d+[^\n]*\n *\d+\s*\n *[A-Za-z]",
        get_reader=lambda: gslib.read_gslib,
    ),
    TEXT,
    RAW,
)
_FORMATS_BY_EXTENSION = {extension: row for row in FILE_FORMATS for extension in row.extensions.split()}
_IDX_NAME = re.compile(r"(idx\d?|idx\d[-.]\w+|-ubyte)$")
# These extensions are also used for raw bytes.
_GENERIC_SUFFIXES = (".dat", ".data", ".dat.gz", ".data.gz")


def get_format_by_name(name: str) -> FileFormat | None:
    name = name.lower().removesuffix(".gz")
    _, dot, extension = name.rpartition(".")
    if dot and extension in _FORMATS_BY_EXTENSION:
        return _FORMATS_BY_EXTENSION[extension]
    return IDX if _IDX_NAME.search(name) else None


def get_output_format(name: str) -> FileFormat | None:
    return next((row for row in FILE_FORMATS if name.lower().endswith(row.output_suffixes)), None)


def identify_format(source: Source) -> FileFormat:
    """Return the format that the signature of `source` identifies, or else the one that its extension names."""
    named_format = get_format_by_name(source.name)
    if named_format is RAW:
        return RAW
    header = source.read_header()
    detected_format = next((row for row in FILE_FORMATS if row.matches_header(header)), RAW)
    if named_format is None or source.name.lower().endswith(_GENERIC_SUFFIXES):
        return detected_format
    return named_format if detected_format in (TEXT, RAW) else detected_format


def open_readers(source: Source, request: ReadRequest) -> Iterator[ArrayReader]:
    if source.array is not None:
        yield ArrayReader.from_array(source.array)
    else:
        yield from identify_format(source).get_reader()(source, request)
