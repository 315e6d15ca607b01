import hashlib
import io
import os
import random
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from speechlab.corpora import download
from speechlab.corpora.download import Archive, CorpusSource, download_corpus
from speechlab.errors import SpeechlabError

RANDOM_BYTES = random.Random(0).randbytes(300_000)


def build_tar(files, links=()):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, target in links:
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, target
            tar.addfile(link)
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


class RangeRequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        offset = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.supports_ranges else 0
        server.range_offsets.append(offset)
        self.send_response(206 if offset else 200)
        self.send_header("Content-Length", str(len(server.body) - offset))
        self.end_headers()
        self.wfile.write(server.body[offset:][: server.max_bytes])

    def log_message(self, *_):
        pass


@pytest.fixture
def serve_archive(monkeypatch):
    """Return a function that serves one archive on loopback, as the only known corpus."""
    server = HTTPServer(("127.0.0.1", 0), RangeRequestHandler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def set_archive(body, md5=None, max_bytes=None, supports_ranges=True):
        vars(server).update(
            body=body, max_bytes=max_bytes, supports_ranges=supports_ranges, range_offsets=[]
        )
        url = f"http://127.0.0.1:{server.server_port}/c.tgz"
        archive = Archive(url, md5 or hashlib.md5(body).hexdigest(), nested_pattern="c/*.tar.gz")
        monkeypatch.setattr(download, "DOWNLOADS", {"c": CorpusSource("manifest", "", (archive,))})
        return server

    yield set_archive
    server.shutdown()
    server.server_close()


def test_download_extracts_nested_archives_and_symlinks_without_overwriting(
    serve_archive, tmp_path
):
    files = {"c/a": b"archived", "c/b": b"b", "c/s.tar.gz": build_tar({"s/x": b"x"})}
    server = serve_archive(build_tar(files, links=[("c/train/b", "../b")]))
    (tmp_path / "c").mkdir()
    (tmp_path / "c/a").write_bytes(b"existing")
    download_corpus("c", tmp_path)
    download_corpus("c", tmp_path)
    contents = [(tmp_path / "c" / name).read_bytes() for name in ("a", "train/b", "s/x")]
    assert contents == [b"existing", b"b", b"x"]
    assert server.range_offsets == [0]
    assert not list(tmp_path.glob("*.part"))


def test_download_resumes_after_interrupted_transfer(serve_archive, tmp_path):
    server = serve_archive(build_tar({"c/a": RANDOM_BYTES}), max_bytes=40_000)
    with pytest.raises(SpeechlabError, match="again to resume"):
        download_corpus("c", tmp_path)
    assert not (tmp_path / "c").exists()
    download_corpus("c", tmp_path)
    assert server.range_offsets == list(range(0, 300_000, 40_000))
    assert (tmp_path / "c/a").read_bytes() == RANDOM_BYTES


def test_download_restarts_when_mirror_ignores_range_header(serve_archive, tmp_path):
    server = serve_archive(build_tar({"c/a": RANDOM_BYTES}), supports_ranges=False)
    (tmp_path / "c.tgz.part").write_bytes(server.body[:999])
    download_corpus("c", tmp_path, mirror=f"http://127.0.0.1:{server.server_port}/other/")
    assert (tmp_path / "c/a").read_bytes() == RANDOM_BYTES


def test_download_rejects_checksum_mismatch_before_extracting(serve_archive, tmp_path):
    serve_archive(build_tar({"c/a": b"a"}), md5="0" * 32)
    with pytest.raises(SpeechlabError, match="checksum"):
        download_corpus("c", tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "body",
    [build_tar({"../../out": b"x"}), build_tar({"up/out": b"x"}, links=[("up", "../..")])],
    ids=["parent_path", "symlink"],
)
def test_download_rejects_archive_paths_outside_output_directory(body, serve_archive, tmp_path):
    serve_archive(body)
    with pytest.raises(SpeechlabError, match="unsafe"):
        download_corpus("c", tmp_path / "corpus")
    assert [path.name for path in tmp_path.rglob("*")] == ["corpus"]


@pytest.mark.parametrize("forbidden_functions", [["symlink"], ["symlink", "link"]])
def test_download_reads_archive_once_where_links_are_forbidden(
    forbidden_functions, serve_archive, tmp_path, monkeypatch
):
    def deny_link(*_, **__):
        raise PermissionError("A required privilege is not held by the client")

    extracted_offsets, extract_file = [], tarfile.TarFile.makefile

    def record_offset(tar, member, path):
        extracted_offsets.append(member.offset)
        extract_file(tar, member, path)

    files = {f"c/data/{index}": b"%d" % index for index in range(20)}
    links = [("c/chained", "train/7"), ("c/directory", "data"), ("c/dangling", "missing")]
    links += [(f"c/train/{index}", f"../data/{index}") for index in range(20)]
    serve_archive(build_tar(files, links))
    monkeypatch.setattr(tarfile.TarFile, "makefile", record_offset)
    for name in forbidden_functions:
        monkeypatch.setattr(os, name, deny_link)
    download_corpus("c", tmp_path)
    for name in ("train/7", "chained", "directory/7"):
        assert (tmp_path / "c" / name).read_bytes() == b"7"
    assert extracted_offsets == sorted(set(extracted_offsets))
