import hashlib
import os
import re

import pytest
from rattler import PackageRecord, RepoDataRecord
from rattler.package.build_string import BuildString

from backends.errors import BackendError
from backends.programs import downloads, release, source
from backends.programs.conda import download_packages
from backends.programs.downloads import NetworkFault, Unreachable
from backends.programs.image import copy_pinned_build
from backends.programs.install import install_best
from backends.programs.installs import Origin
from backends.programs.release import PINNED_BUILD, Releases
from tests.support.cache import cache
from tests.support.installs import listing
from tests.support.ports import free_port
from tests.support.releases import archive

RATE_LIMIT = (403, b"{}", {"X-RateLimit-Remaining": "0"})
TRIES = len(downloads.PAUSES) + 1


@pytest.fixture
def published(github):
    files = {"llama-server": listing(), "padding": os.urandom(1000).hex()}
    return github.publish(PINNED_BUILD, "ubuntu-x64", files)


@pytest.fixture
def pin(github, bare, monkeypatch):
    """Makes the local server GitHub itself, with what it has published so far as the pin."""

    def apply():
        (bare / "pinned.tsv").write_text(github.pins(PINNED_BUILD))
        monkeypatch.setattr(release, "PINNED_ARCHIVES", bare / "pinned.tsv")
        monkeypatch.setattr(release, "RELEASES_URL", github.url)
        monkeypatch.setattr(release, "DOWNLOADS_URL", f"{github.url}/download")

    return apply


def ranges(github):
    return [wanted for path, wanted in github.requests if path.startswith("/objects/")]


def listings(github):
    return [path for path, _ in github.requests if "/tags/" in path]


def install():
    return Releases(cache(), None).install("cpu")


def test_a_download_that_keeps_dropping_goes_on_while_it_gains(github, published):
    github.cut_after = 100
    assert install().finished
    starts = range(100, len(github.files[published]), 100)
    assert ranges(github) == [None, *(f"bytes={start}-" for start in starts)]
    assert len(starts) > TRIES


def test_a_server_error_and_a_short_answer_are_tried_again(github, published):
    github.faults = [(503, b""), (200, github.files[published][:70])]
    assert install().finished
    assert ranges(github) == [None, None, "bytes=70-"]


def test_a_download_that_gains_nothing_is_given_up_and_resumed_later(github, published):
    github.cut_after, github.resumes = 50, False
    with pytest.raises(NetworkFault, match="broke off"):
        install()
    assert len(ranges(github)) == TRIES
    github.cut_after, github.resumes = None, True
    assert install().finished
    assert ranges(github)[TRIES:] == ["bytes=50-"]


def test_a_damaged_part_is_downloaded_anew(github, bare, published):
    (bare / "downloads").mkdir()
    (bare / "downloads" / published).write_bytes(bytes(50))
    assert install().finished
    assert ranges(github) == ["bytes=50-", None]


def test_a_failing_listing_is_tried_again_but_not_for_each_backend(github, caplog):
    github.refusal = (502, b"")
    assert install_best(cache(), ["cuda", "vulkan", "cpu"]).origin is Origin.CONDA
    assert "status 502" in caplog.text
    assert len(github.requests) == TRIES


def test_a_server_that_is_not_there_is_not_waited_for(tmp_path, caplog):
    with pytest.raises(Unreachable, match="cannot be reached"):
        downloads.download(f"http://127.0.0.1:{free_port()}/file", tmp_path / "file", 1, "")
    assert "trying again" not in caplog.text


def test_the_pinned_build_needs_no_listing(github, published, pin):
    pin()
    github.listing_refusal = RATE_LIMIT
    assert install_best(cache(), ["cpu"]).origin is Origin.RELEASE
    assert listings(github) == []


def test_an_archive_that_the_pin_lacks_is_looked_up(github, published, pin):
    pin()
    github.publish(PINNED_BUILD, "ubuntu-rocm-10.0-x64", {"llama-server": listing()})
    assert Releases(cache(), None).install("rocm").finished
    assert len(listings(github)) == 1


def test_an_archive_that_was_published_anew_is_looked_up(github, bare, published, pin):
    pin()
    size = len(github.files[published])
    (bare / "pinned.tsv").write_text(f"{published}\t{size}\t{'0' * 64}\n")
    assert install().finished
    assert len(listings(github)) == 1


def test_the_shipped_pin_is_of_the_tested_build_and_covers_the_common_machines():
    pinned = release.pinned_release()
    for asset in pinned.assets:
        assert f"llama-b{source.BUILD}-bin-" in asset.name
        assert re.fullmatch("sha256:[0-9a-f]{64}", asset.digest)
    flavours = release._FLAVOURS.items()
    lacking = {key[1:] for key, flavour in flavours if not release._assets(pinned, flavour)}
    assert lacking == {("x86_64", "rocm"), ("aarch64", "cuda")}


def test_an_image_gets_the_cuda_build_with_no_gpu_and_no_listing(github, bare, pin):
    github.publish(PINNED_BUILD, "ubuntu-cuda-12.8-x64", {"llama-server": listing()})
    github.publish(PINNED_BUILD, "ubuntu-cuda-12.8-x64", {"libcudart.so": ""}, "cudart-")
    pin()
    (bare / "app").mkdir()
    copy_pinned_build("cuda", cache(), bare / "app")
    assert sorted(os.listdir(bare / "app")) == ["libcudart.so", "llama-server"]
    assert os.access(bare / "app/llama-server", os.X_OK)
    assert listings(github) == []
    with pytest.raises(BackendError, match="no vulkan archive"):
        copy_pinned_build("vulkan", cache(), bare / "app")


def test_a_package_of_conda_forge_is_resumed_unless_it_is_unpacked(github, bare):
    data = github.files["new-1-0.conda"] = os.urandom(100)
    github.cut_after = 60
    fields = {"size": len(data), "sha256": hashlib.sha256(data).digest()}
    new, old = (
        RepoDataRecord(
            PackageRecord(name, "1", BuildString("0"), 0, "noarch", **fields),
            f"{name}-1-0.conda",
            f"{github.url}/download/noarch/{name}-1-0.conda",
            github.url,
        )
        for name in ("new", "old")
    )
    (bare / "packages/old-1-0").mkdir(parents=True)
    download_packages([new, old], bare / "downloads", bare / "packages")
    assert (bare / "downloads/new-1-0.conda").read_bytes() == data
    assert (new.url, old.url[:5]) == ((bare / "downloads/new-1-0.conda").as_uri(), "http:")
    assert ranges(github) == [None, "bytes=60-"]


def test_a_dropped_download_of_the_source_is_tried_again(github, bare, monkeypatch):
    name = f"llama_cpp_python-{source.VERSION}.tar.gz"
    metadata = f"Metadata-Version: 2.1\nName: llama-cpp-python\nVersion: {source.VERSION}\n"
    project = {
        "pyproject.toml": "[build-system]\nrequires = []\n"
        'build-backend = "own"\nbackend-path = ["."]\n',
        "own.py": "import pathlib\n"
        "def prepare_metadata_for_build_wheel(folder, config_settings=None):\n"
        "    info = pathlib.Path(folder, 'llama_cpp_python.dist-info')\n"
        f"    info.mkdir()\n    (info / 'METADATA').write_text({metadata!r})\n"
        "    return info.name\n",
    }
    data = github.files[name] = archive(name.removesuffix(".tar.gz"), project)
    github.faults = [(200, data, None, 50)]
    page = bare / "links.html"
    page.write_text(f'<a href="{github.url}/download/source/{name}">{name}</a>')
    monkeypatch.setattr(source, "SHA256", hashlib.sha256(data).hexdigest())
    for variable in ("PIP_NO_INDEX", "PIP_NO_CACHE_DIR", "PIP_DISABLE_PIP_VERSION_CHECK"):
        monkeypatch.setenv(variable, "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(page))
    assert source.source_archive(cache()).read_bytes() == data
    assert len(ranges(github)) == 2
