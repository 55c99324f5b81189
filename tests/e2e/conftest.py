"""Every end-to-end test runs in an empty folder of its own, so its paths can be relative."""

import pytest

from support import BUILD, Program, layers, write_data
from support.converting import Converter


@pytest.fixture(autouse=True)
def _work_in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def embtrain(tmp_path) -> Program:
    path = BUILD / "embtrain"
    assert path.exists(), f"{path} is not built. EMBTRAIN_BUILD_DIR names another build folder."
    return Program(path, tmp_path)


@pytest.fixture
def emulated(tmp_path) -> Program:
    """The program with its CUDA back end running on the emulator."""
    path = BUILD / "embtrain-emulated"
    if not path.exists():
        pytest.skip("this build has no emulator, which needs the CUDA toolkit's headers")
    return Program(path, tmp_path)


@pytest.fixture
def layer_data():
    write_data("train.h5", **layers.make_data())


@pytest.fixture
def parquet():
    assert (BUILD / "libembtrain_parquet.so").exists(), "this build has no Parquet; scripts/build.sh adds it"


@pytest.fixture
def convert(embtrain) -> Converter:
    return Converter(embtrain)
