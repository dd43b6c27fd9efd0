import dataclasses
import http.server
import io
import tarfile
import threading

import pytest

from pairscore import PairscoreError
from pairscore.benchmarks import sources as downloader
from pairscore.experiments import sources
from tests.data import public_data

FILES = {"data/a.txt": b"one\n", "data/b.txt": b"two\n"}


def archive(files, links=(), mode="w:gz"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as tar:
        for name, target in links:
            link = tarfile.TarInfo(f"toy-abc/{name}")
            link.type, link.linkname = tarfile.SYMTYPE, target
            tar.addfile(link)
        for name, content in files.items():
            member = tarfile.TarInfo(f"toy-abc/{name}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def write_clone(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


@pytest.fixture
def upstream(tmp_path, monkeypatch):
    """A repository `toy`, served on loopback. Set `.body` to change it; None is a 404."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(self.path)
            self.send_response(404 if server.body is None else 200)
            self.end_headers()
            self.wfile.write(server.body or b"")

        def log_message(self, *_):
            pass

    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    server.body, server.requests = archive(FILES | {"README": b"not needed"}), []
    digest = downloader.content_digest(write_clone(tmp_path / "pin", FILES), ("data/*.txt",))
    toy = downloader.Repository("someone", "toy", "abc", ("data/*.txt",), digest, "")
    monkeypatch.setattr(sources, "REPOSITORIES", {"toy": toy})
    url = f"http://127.0.0.1:{server.server_port}/{{owner}}/{{name}}/{{commit}}"
    monkeypatch.setattr(downloader, "ARCHIVE_URL", url)
    monkeypatch.setenv("PAIRSCORE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in ("PAIRSCORE_DATA", "PAIRSCORE_OFFLINE"):
        monkeypatch.delenv(name, raising=False)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def files_in(folder):
    paths = (path for path in folder.rglob("*") if not path.is_dir())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def test_downloads_the_pinned_commit_once(upstream):
    assert files_in(sources.fetch("toy")) == FILES
    assert files_in(sources.fetch("toy", offline=True)) == FILES
    assert upstream.requests == ["/someone/toy/abc"]


def test_the_pin_is_on_contents_not_on_the_archive(upstream):
    upstream.body = archive(dict(reversed(FILES.items())), mode="w:xz")
    assert files_in(sources.fetch("toy")) == FILES


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (archive(FILES | {"data/b.txt": b"changed"}), "checksum"),
        (archive({"data/a.txt": b"one\n"}), "checksum"),
        (archive(FILES)[:60], "failed"),
        (b"<html>Please log in</html>", "failed"),
        (None, "404"),
    ],
    ids=["changed", "incomplete", "cut", "page", "absent"],
)
def test_a_bad_download_leaves_nothing(upstream, tmp_path, body, cause):
    upstream.body = body
    with pytest.raises(downloader.DataUnavailable, match=f"{cause}.*PAIRSCORE_DATA"):
        sources.fetch("toy")
    assert files_in(tmp_path / "cache") == {}


def test_a_damaged_cache_is_downloaded_again(upstream):
    (sources.fetch("toy") / "data/a.txt").write_text("edited")
    assert files_in(sources.fetch("toy")) == FILES


def test_only_regular_files_inside_the_folder_are_unpacked(upstream, tmp_path, monkeypatch):
    loose = dataclasses.replace(sources.REPOSITORIES["toy"], files=("*/*.txt",))
    monkeypatch.setitem(sources.REPOSITORIES, "toy", loose)
    strays = {"../outside.txt": b"x", "deep/data/a.txt": b"x"}
    upstream.body = archive(FILES | strays, links=[("data/link.txt", "../../a.txt")])
    assert files_in(sources.fetch("toy")) == FILES
    assert len(files_in(tmp_path / "cache")) == len(FILES)


def test_an_oversized_archive_is_refused(upstream, monkeypatch):
    monkeypatch.setattr(downloader, "MAX_UNPACKED_BYTES", 5)
    with pytest.raises(downloader.DataUnavailable, match="more than 5 bytes"):
        sources.fetch("toy")


def test_offline_asks_nobody(upstream, monkeypatch):
    with pytest.raises(downloader.DataUnavailable, match="switched off"):
        sources.fetch("toy", offline=True)
    monkeypatch.setenv("PAIRSCORE_OFFLINE", "1")
    with pytest.raises(downloader.DataUnavailable, match="switched off"):
        sources.fetch("toy")
    assert upstream.requests == []


def test_supplied_data_comes_first(upstream, tmp_path, monkeypatch, caplog):
    data = tmp_path / "data"
    monkeypatch.setenv("PAIRSCORE_DATA", str(data))
    with pytest.raises(PairscoreError, match="not a folder"):
        sources.fetch("toy")

    write_clone(data, {"toy.tar.xz": archive(FILES, mode="w:xz")})
    assert files_in(sources.fetch("toy")) == FILES

    write_clone(data / "toy", {name: text.replace(b"\n", b"\r\n") for name, text in FILES.items()})
    copy = sources.locate("toy")
    assert (copy.path, copy.pinned, caplog.text) == (data / "toy", True, "")

    write_clone(data / "toy", {"data/c.txt": b"a later commit"})
    assert not sources.locate("toy").pinned
    assert "differs from github.com/someone/toy at abc" in caplog.text
    assert upstream.requests == []


@pytest.mark.parametrize("name", sources.REPOSITORIES)
def test_the_public_data_matches_its_pin(name):
    repository = sources.REPOSITORIES[name]
    assert downloader.content_digest(public_data(name), repository.files) == repository.digest
