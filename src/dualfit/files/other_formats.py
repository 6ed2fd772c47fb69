"""Name a format that dualfit does not read, and say how to get a table out of it."""

import re

FIRST_BYTES = 1024  # nearly every binary format has a run of zeros among them
_EXPORT = "Export the table as CSV or Parquet"
_UNPACK = "Unpack it first, or pipe it in, with - for the file's name."
_NO_TABLE = "not a table. Give the data as CSV, Parquet or a workbook."
_THROUGH_PANDAS = f"{_EXPORT}, as with pandas."

JSON_DOCUMENT = (
    "one JSON document, not JSON lines. Write one object on each line; "
    "for an array of objects, jq -c '.[]' does that."
)

#: What a file is, by a pattern for its first bytes.
_SIGNATURES = {
    rb'(\xef\xbb\xbf)?\s*(\[\s*(\{\s*"|\[\s*[-\d"]|\]\s*$)|\{[ \t]*[\r\n]\s*")': JSON_DOCUMENT,
    rb"<stata_dta>|[\x69-\x73][\x01\x02]\x01\x00": f"a Stata file. {_THROUGH_PANDAS}read_stata.",
    rb"\$FL[23]@": f"an SPSS file. {_THROUGH_PANDAS}read_spss.",
    rb"\x00{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}LIB": f"a SAS file. {_THROUGH_PANDAS}read_sas.",
    rb"\x89HDF\r\n": f"an HDF5 file. {_THROUGH_PANDAS}read_hdf.",
    rb"CDF[\x01\x02\x05]": f"a NetCDF file. {_EXPORT}.",
    rb"MATLAB \d\.\d MAT-file": f"a MATLAB file. {_EXPORT}, as with writetable.",
    rb"SQLite format 3\x00": f"an SQLite database. {_EXPORT}, as with sqlite3 -header -csv.",
    rb".{8}DUCK.\x00": f"a DuckDB database. {_EXPORT}, as with COPY.",
    rb"\x00\x01\x00\x00Standard (Jet|ACE)": f"an Access database. {_EXPORT}.",
    rb"\x80[\x02-\x05]": f"a Python pickle, which could run code. {_EXPORT}.",
    rb"\x93NUMPY": "a NumPy array. Save it with numpy.savetxt, and pass --no-header.",
    rb"RD[ABX][23]\n|X\n\x00\x00\x00": f"an R data file. {_EXPORT}, as with write.csv.",
    rb"ARROW1|FEA1|\xff{4}.{2}\x00\x00": f"a Feather file. {_THROUGH_PANDAS}read_feather.",
    rb"ORC[\x00-\x08\x0a-\x1f].*\x00": f"an ORC file. {_THROUGH_PANDAS}read_orc.",
    rb"Obj\x01": f"an Avro file. {_EXPORT}.",
    rb"\x28\xb5\x2f\xfd": f"packed by Zstandard. {_UNPACK}",
    rb"\x04\x22\x4d\x18": f"packed by LZ4. {_UNPACK}",
    rb"7z\xbc\xaf\x27\x1c": f"a 7-Zip archive. {_UNPACK}",
    rb"Rar!\x1a\x07": f"a RAR archive. {_UNPACK}",
    rb".{257}ustar[\x00 ]": f"a tar archive. {_UNPACK}",
    rb"%PDF-": f"a PDF document, {_NO_TABLE}",
    rb"\{\\rtf": f"a rich text document, {_NO_TABLE}",
    rb"\x89PNG\r\n": f"a PNG image, {_NO_TABLE}",
    rb"\xff\xd8\xff": f"a JPEG image, {_NO_TABLE}",
    rb"GIF8[79]a": f"a GIF image, {_NO_TABLE}",
    rb"II\*\x00|MM\x00\*": f"a TIFF image, {_NO_TABLE}",
    rb"RIFF.{4}WEBP": f"a WebP image, {_NO_TABLE}",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|table)[\s>]": (
        "a web page (HTML). Download the data itself, or open it in a spreadsheet and save CSV."
    ),
    rb"(\xef\xbb\xbf)?\s*<\?xml": f"an XML document. {_THROUGH_PANDAS}read_xml.",
    rb"version https://git-lfs": "a Git LFS pointer, not the data. Run git lfs pull.",
}

#: What a zip archive is, by a pattern for the name of one of its files.
_MEMBERS = {
    r"model\.json": "a model for dualfit predict and dualfit inspect.",
    r"word/document\.xml": f"a Word document, {_NO_TABLE}",
    r"ppt/presentation\.xml": f"a PowerPoint presentation, {_NO_TABLE}",
    r"Index/Document\.iwa": f"a document of Apple's Numbers or Pages. {_EXPORT}.",
    r"[^/]*\.npy": "an archive of NumPy arrays. Save one with numpy.savetxt, and pass --no-header.",
}


def refuse_by_start(head: bytes, name: str) -> None:
    """Refuse a file whose first bytes show another format."""
    for signature, what in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            raise ValueError(f"{name}: this is {what}")


def refuse_by_members(members: list[str], name: str) -> None:
    """Refuse a zip archive whose files show that it is a document of another format."""
    for member, what in _MEMBERS.items():
        if any(re.fullmatch(member, found) for found in members):
            raise ValueError(f"{name}: this is {what}")


def refuse_binary(head: bytes, name: str) -> None:
    """Refuse a file with control codes, and a longer run of zeros than UTF-32 has."""
    start = head[:FIRST_BYTES]
    if bytes(6) in start and re.search(rb"[\x01-\x08]", start):
        raise ValueError(f"{name}: this is a binary file of an unknown format. {_EXPORT}.")
