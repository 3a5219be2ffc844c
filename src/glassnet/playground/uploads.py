"""The limits on uploaded files, and the extraction of archives."""

from __future__ import annotations

import zipfile
import zlib
from pathlib import Path, PureWindowsPath

from glassnet.data import DataError
from glassnet.data.errors import translate_read_errors
from glassnet.data.images.directory import find_images
from glassnet.utils.text import quote_text

MAX_UPLOAD_BYTES = 200 * 10**6
MAX_EXTRACTED_BYTES = 10**9
MAX_MEMBER_COUNT = 100_000
UPLOAD_LIMIT_MESSAGE = (
    f"The file is larger than the upload limit of {MAX_UPLOAD_BYTES // 10**6} MB. "
    "Pass its path to `glassnet playground` instead."
)
_ARCHIVE_ERRORS = zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeError
# zipfile bounds the output of each read only for these methods.
_BOUNDED_METHODS = zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED
_MAX_NAME_BYTES = 200


def validate_file_name(name: str) -> str:
    is_plain_name = name == PureWindowsPath(name).name and name.strip(".") and name.isprintable()
    if not is_plain_name or len(name.encode()) > _MAX_NAME_BYTES:
        raise DataError(f"{quote_text(name)} cannot be the name of an uploaded file. Rename the file.")
    return name


def unpack_upload(path: Path) -> Path:
    """Returns the path to read: `path`, or for a .zip its extracted directory, or the only table in that."""
    is_archive = path.suffix.lower() == ".zip"
    if not (is_archive or zipfile.is_zipfile(path)):
        return path
    directory = get_extraction_directory(path)
    with translate_read_errors(path, "a zip archive", *_ARCHIVE_ERRORS), zipfile.ZipFile(path) as archive:
        _validate_members(path.name, archive.infolist())  # workbooks and .npz files are archives too
        if not is_archive:
            return path
        directory.mkdir()
        archive.extractall(directory)
    other_files: list[Path] = []
    return other_files[0] if not find_images(directory, other_files) and len(other_files) == 1 else directory


def get_extraction_directory(archive_path: Path) -> Path:
    return archive_path.with_name(f"{archive_path.stem}_extracted")


def _validate_members(archive_name: str, members: list[zipfile.ZipInfo]) -> None:
    """zipfile never extracts more than a member's declared size, and creates no symbolic links."""
    if len(members) > MAX_MEMBER_COUNT or sum(member.file_size for member in members) > MAX_EXTRACTED_BYTES:
        raise DataError(
            f"{archive_name} exceeds the limit of {MAX_EXTRACTED_BYTES // 10**6:,} MB or {MAX_MEMBER_COUNT:,} files "
            "when extracted. Pass the path of the data to `glassnet playground` instead."
        )
    for member in members:
        member_path = PureWindowsPath(member.filename)  # which accepts both separators
        if member_path.anchor or ".." in member_path.parts:
            raise DataError(
                f"{archive_name} contains {quote_text(member.filename)}, which lies outside the archive's directory. "
                "Create the archive again, with relative paths."
            )
        if member.compress_type not in _BOUNDED_METHODS or member.flag_bits & 1:
            raise DataError(f"{archive_name} is encrypted, or not compressed with Deflate. Create an ordinary zip.")
