"""Arrays as .npz bytes. The archive's CRC catches damage, and nothing is ever unpickled."""

import io
import zipfile
import zlib

import numpy as np

from ..errors import DamagedFileError, check_format

FORMAT = 1
# Only a table's copy has this format, so that an older optdom refuses it and still opens the others.
TABLE_FORMAT = 2
# What reading a cut, altered or foreign .npz can raise.
UNREADABLE = (OSError, EOFError, KeyError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error)


def pack_arrays(arrays: dict[str, np.ndarray], version: int = FORMAT, *, compress: bool = False) -> bytes:
    """Return the arrays as the bytes of an .npz file, with the version added as the array `format`."""
    buffer = io.BytesIO()
    (np.savez_compressed if compress else np.savez)(buffer, format=version, **arrays)
    return buffer.getvalue()


def unpack_arrays(
    content: bytes, names: tuple[str, ...], where: str, newest: int = FORMAT
) -> dict[str, np.ndarray]:
    """Return the named arrays from what `pack_arrays` made.

    Raises DamagedFileError if they cannot be read, and for a later format a UserError that names `where`.
    """
    try:
        # The CRCs come first, so that NumPy never parses a damaged header.
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if broken := archive.testzip():
                raise DamagedFileError(f"the checksum of {broken} does not match")
        with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
            check_format(where, int(arrays["format"]), newest)
            return {name: arrays[name] for name in names}
    except UNREADABLE as error:
        raise DamagedFileError(str(error)) from None
