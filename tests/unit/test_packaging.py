"""The distribution builds from its sdist, and works away from the checkout."""

import importlib.metadata
import json
import pathlib
import runpy
import sys
import zipfile
from unittest import mock

import pytest
import tensorflow as tf
from absl.testing import absltest, parameterized
from packaging.requirements import Requirement

from tests.support.processes import ROOT, run


def cuda_extra(*installed):
    """What setup.py asks for, given the name and the version of the installed TensorFlow."""
    found = json.dumps([*installed, "folder"]) if installed else ""
    with (
        mock.patch("subprocess.check_output", return_value=found),
        mock.patch("setuptools.setup") as setup,
    ):
        runpy.run_path(str(ROOT / "setup.py"))
    return setup.call_args.kwargs["extras_require"]["cuda"]


class CudaExtraTest(parameterized.TestCase):
    @parameterized.parameters(
        ((), ["tensorflow[and-cuda]==2.22.*"]),
        (("tensorflow", "2.20.0"), ["tensorflow[and-cuda]==2.20.*"]),
        (("tensorflow-cpu", "2.21.0"), []),
    )
    def test_it_brings_the_libraries_of_the_tensorflow_in_use(self, installed, expected):
        self.assertEqual(
            [each for each in cuda_extra(*installed) if "tensorflow" in each], expected
        )

    def test_one_nccl_suits_it_and_tensorflow(self):
        everything = map(Requirement, [*cuda_extra(), *importlib.metadata.requires("tensorflow")])
        ours, theirs = (each.specifier for each in everything if each.name == "nvidia-nccl-cu12")
        self.assertIn(importlib.metadata.version("nvidia-nccl-cu12"), ours & theirs)


@pytest.mark.slow
@pytest.mark.timeout(900)
class PackagingTest(absltest.TestCase):
    def test_a_wheel_built_from_the_sdist_works(self):
        folder = pathlib.Path(self.create_tempdir())
        built = run(
            sys.executable, "-m", "build", "--no-isolation", "-o", folder, ROOT, timeout=800
        )
        self.assertEqual(built.returncode, 0, built.stdout[-3000:] + built.stderr[-3000:])
        [wheel] = folder.glob("*.whl")
        zipfile.ZipFile(wheel).extractall(folder)

        minor = tf.__version__.rpartition(".")[0]
        metadata = next(folder.glob("*.dist-info/METADATA")).read_text()
        self.assertIn(f"=={minor}.*", metadata)
        self.assertIn(f'tensorflow[and-cuda]=={minor}.*; extra == "cuda"', metadata)
        for name in ("native.pyi", "py.typed"):
            self.assertTrue((folder / "collective_strategy" / name).exists(), name)
        code = (
            "from collective_strategy import CollectiveStrategy\n"
            "print(int(CollectiveStrategy().reduce('SUM', 1, None)))\n"
            "print(*{x.split()[-1] for x in open('/proc/self/maps') if 'libcollective' in x})"
        )
        launch = [sys.executable, "-m", "collective_strategy", "run", "-n", 2]
        lines = run(*launch, sys.executable, "-c", code, cwd=folder).stdout.splitlines()
        total, libraries = [line for line in lines if not line.startswith("[rank")]
        self.assertEqual(total, "2")
        self.assertEqual({pathlib.Path(each).parent.parent for each in libraries.split()}, {folder})
