"""Uploads stay within their directory and their limits, and requests cannot name a path."""

import http.client
import json
import zipfile
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest

import glassnet as gn
from glassnet.playground import uploads
from glassnet.playground.app import serve_playground
from glassnet.playground.datasets import DataCatalog, DataEntry


@pytest.fixture
def write_upload(tmp_path):
    def write_file(content, name="data.zip"):
        (path := tmp_path / "upload" / name).parent.mkdir()
        path.write_bytes(content)
        return path

    return write_file


def list_files(directory):
    return [path for path in directory.rglob("*") if path.is_file()]


@pytest.mark.parametrize("member", ["../outside.png", "a/../../outside.png", "..\\outside.png", "{}/outside.png"])
def test_member_outside_archive_directory_is_rejected(member, write_upload, encode_zip, tmp_path):
    path = write_upload(encode_zip({"cat/1.png": b"", member.format(tmp_path): b""}))
    with pytest.raises(gn.DataError, match="outside the archive's directory"):
        uploads.unpack_upload(path)
    assert list_files(tmp_path) == [path]


@pytest.mark.parametrize("name", ["data.zip", "data.xlsx"])
@pytest.mark.parametrize(("limit_name", "limit"), [("MAX_EXTRACTED_BYTES", 1999), ("MAX_MEMBER_COUNT", 1)])
def test_archive_above_limit_is_not_extracted(name, limit_name, limit, write_upload, encode_zip, tmp_path, monkeypatch):
    monkeypatch.setattr(uploads, limit_name, limit)
    path = write_upload(encode_zip({"a": bytes(1000), "b": bytes(1000)}), name)
    with pytest.raises(gn.DataError, match="exceeds the limit"):
        uploads.unpack_upload(path)
    assert list_files(tmp_path) == [path]


def test_link_member_is_extracted_as_plain_file(write_upload, encode_zip, tmp_path):
    link = zipfile.ZipInfo("link.csv")
    link.create_system, link.external_attr = 3, 0o120777 << 16
    path = uploads.unpack_upload(write_upload(encode_zip({link: str(tmp_path)})))
    assert not path.is_symlink()
    assert path.read_text() == str(tmp_path)


def test_unbounded_compression_method_is_rejected(write_upload, encode_zip):
    with pytest.raises(gn.DataError, match="Deflate"):
        uploads.unpack_upload(write_upload(encode_zip({"a": b"1"}, zipfile.ZIP_BZIP2)))


def test_truncated_archive_is_rejected(write_upload, stripes_zip):
    with pytest.raises(gn.DataError, match="zip archive"):
        uploads.unpack_upload(write_upload(stripes_zip[:1000]))


@pytest.mark.parametrize("name", ["", "..", "../a.csv", "a\\b.csv", "C:a.csv", "a\n.csv", "a" * 300])
def test_file_name_must_be_plain(name):
    with pytest.raises(gn.DataError, match="name of an uploaded file"):
        uploads.validate_file_name(name)


def test_settings_cannot_name_a_file():
    np.save("x.npy", np.eye(10))
    np.save("y.npy", np.arange(10) % 2)
    with pytest.raises(gn.DataError, match="is not open in this playground"):
        DataCatalog().get_entry("x.npy")
    with pytest.raises(gn.DataError, match="has no column"):
        DataEntry.from_path(Path("x.npy")).load_dataset("y.npy", ())


@pytest.mark.slow
def test_server_rejects_large_upload_before_reading_it_and_requests_without_access():
    with serve_playground("xor") as (server, session):

        def send_request(path, **headers):
            connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=120)
            connection.request("POST", path, None if "Content-Length" in headers else b"{}", headers)
            with connection.getresponse() as response:
                return response.status, response.read()

        prefix, trainer = urlsplit(server.url).path, session.trainer
        _, body = send_request(f"{prefix}upload_data?name=a.csv", **{"Content-Length": str(10**10)})
        assert "upload limit of 200 MB" in json.loads(body)["error"]
        assert send_request("/actions/reset")[0] == 404
        assert send_request(f"{prefix}actions/reset", Origin="null")[0] == 403
        assert send_request(f"{prefix}actions/reset", Host="other.invalid")[0] == 403
        assert "error" in json.loads(send_request(f"{prefix}actions/close")[1])
        assert session.trainer is trainer
