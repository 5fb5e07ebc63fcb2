"""The formats that hold pictures but are not read. Their files can only be kept whole."""

from bayesinr.io.file_format import FileFormat, Refusal

CAMERA_RAW_REFUSAL = Refusal("it is a camera's raw file")

# Many of these files are TIFFs by their signature, so their names count too.
CAMERA_RAW = FileFormat(
    name="camera raw",
    suffixes=(
        *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dng", ".erf", ".iiq", ".mrw"),
        *(".nef", ".nrw", ".orf", ".pef", ".raf", ".rw2", ".sr2", ".srw", ".x3f"),
    ),
    signature=rb"FUJIFILMCCD|IIR[OS]|MMOR|IIU\0|\0MRM|FOVb|....ftypcrx |II.{4}HEAPCCDR",
    refusal=CAMERA_RAW_REFUSAL,
)

FLOATING_POINT = FileFormat(
    name="OpenEXR, Radiance or PFM",
    signature=rb"v/1\x01|#\?R(ADIANCE|GBE)|P[Ff]\s",
    refusal=Refusal("its samples are floating point", is_measurement=True),
)

JPEG_XL = FileFormat(
    name="JPEG XL",
    signature=rb"\xff\x0a|\0\0\0\x0cJXL ",
    refusal=Refusal("JPEG XL is not read"),
)
