"""These functions write instruments' files, and read them back, with each field's own library."""

import io
from pathlib import Path

import h5py
import mrcfile
import nibabel
import numpy as np
import pydicom
from astropy.io import fits
from pydicom import uid

LIBRARIES = ("pydicom", "nibabel", "astropy", "mrcfile", "h5py")


def scene(shape, dtype, seed=0):
    """Return a rough slope with noise, which is negative in part if the type allows."""
    rng = np.random.default_rng(seed)
    values = rng.normal(0, 2, shape).cumsum(-1).clip(-50, 50) + rng.normal(0, 3, shape)
    if np.dtype(dtype).kind == "u":
        values += 100
    return values.astype(dtype)


def save_dicom(path, array, syntax=None, *, colours=0, is_planar=False, **elements):
    """Write a DICOM of (frames,) rows, columns (and `colours`), in the array's byte order."""
    is_big_endian = array.dtype.str.startswith(">")
    dataset = pydicom.Dataset()
    dataset.file_meta = pydicom.FileMetaDataset()
    usual_syntax = uid.ExplicitVRBigEndian if is_big_endian else uid.ExplicitVRLittleEndian
    dataset.file_meta.TransferSyntaxUID = syntax or usual_syntax
    dataset.SpecificCharacterSet = "ISO_IR 100"
    dataset.SOPClassUID = uid.CTImageStorage
    dataset.SOPInstanceUID = "2.25.1"
    dataset.PatientName = "Doe^Jane"
    *frames, dataset.Rows, dataset.Columns = array.shape[:-1] if colours else array.shape
    if frames:
        (dataset.NumberOfFrames,) = frames
    dataset.SamplesPerPixel = colours or 1
    dataset.PhotometricInterpretation = "RGB" if colours else "MONOCHROME2"
    dataset.BitsAllocated = 8 * array.itemsize
    if colours:
        dataset.PlanarConfiguration = int(is_planar)
    stored = (np.moveaxis(array, -1, -3) if is_planar else array).tobytes()
    if array.dtype.kind == "f":
        dataset.FloatPixelData = stored
    else:
        dataset.BitsStored = dataset.BitsAllocated
        dataset.HighBit = dataset.BitsAllocated - 1
        dataset.PixelRepresentation = int(array.dtype.kind == "i")
        dataset.PixelData = stored
    for keyword, value in elements.items():
        setattr(dataset, keyword, value)
    dataset.save_as(path, enforce_file_format=True)
    return Path(path)


def save_nifti(path, array, image_class=nibabel.Nifti1Image, **fields):
    """Write a NIfTI whose samples lie as the array's do, with these fields in its header."""
    order = ">" if array.dtype.str.startswith(">") else "<"
    header = image_class.header_class(endianness=order)
    header.set_data_dtype(array.dtype)
    image = image_class(array.T, np.eye(4), header)
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"a note"))
    for name, value in fields.items():
        image.header[name] = value
    image.to_filename(path)
    return Path(path)


def save_fits(path, *arrays, checksum=False, **cards):
    """Write a FITS with a unit for each array or ready-made unit, and a table after them."""
    units = [fits.PrimaryHDU(arrays[0])]
    units[0].header.update(cards)
    for array in arrays[1:]:
        units.append(fits.ImageHDU(array) if isinstance(array, np.ndarray) else array)
    units.append(fits.BinTableHDU.from_columns([fits.Column("flux", "E", array=np.arange(9.0))]))
    fits.HDUList(units).writeto(path, checksum=checksum)
    return Path(path)


def save_mrc(path, array):
    """Write an MRC in the array's byte order, with an extended header."""
    with mrcfile.new(path) as file:
        file.set_data(array)
        file.set_extended_header(np.arange(24, dtype="u1"))
    return Path(path)


def save_hdf5(path, array, attributes=(), userblock_size=0, **options):
    """Write an HDF5 whose dataset `scan/counts` has these attributes and options of h5py's."""
    with h5py.File(path, "w", userblock_size=userblock_size) as file:
        file.create_dataset("scan/counts", data=array, **options).attrs.update(attributes)
        file["scan/seconds"] = np.arange(5.0)
    return Path(path)


def load(path):
    """Return the first picture's values as the file's library gives them, in the stored order."""
    name = str(path)
    if name.endswith((".nii", ".nii.gz")):
        return np.asarray(nibabel.load(name, mmap=False).dataobj).T
    if name.endswith(".fits"):
        return fits.getdata(io.BytesIO(Path(path).read_bytes()))
    if name.endswith(".mrc"):
        return mrcfile.read(name)
    if name.endswith(".h5"):
        return datasets_in(name)["scan/counts"]
    return pydicom.dcmread(name).pixel_array


def datasets_in(path):
    """Return the values of each dataset of an HDF5 file, by its path."""
    with h5py.File(path) as file:
        names = []
        file.visit(names.append)
        return {name: file[name][()] for name in names if isinstance(file[name], h5py.Dataset)}
