"""Runs the code of README.md and docs/. CONTRIBUTING.md says how a page directs that."""

import contextlib
import os
import pathlib
import re
import runpy
import shlex
import signal
import subprocess
import sys
import warnings
from collections import defaultdict
from typing import NamedTuple

import pytest
from absl.testing import parameterized

from collective_strategy import ParityWarning, cli
from collective_strategy.cluster import loopback
from tests import simulator
from tests.support.processes import DEADLINE, ENVIRONMENT, ROOT, Workers

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
ON_TWO_WORKERS = ""  # How a block with no comment is run.
EXCERPT = "part of "

_FENCED = re.compile(
    r"(?:^ *<!-- test: (?P<how>[^\n]*?) -->\n+)?"
    r"^(?P<indent> *)```(?P<language>[^\n]*)\n(?P<code>.*?)^(?P=indent)```$",
    re.MULTILINE | re.DOTALL,
)


class Block(NamedTuple):
    language: str
    how: str
    code: str
    line: int  # How many lines of the page come before the code.


def blocks_in(text):
    return [
        Block(
            found["language"],
            found["how"] or ON_TWO_WORKERS,
            re.sub(f"(?m)^{found['indent']}", "", found["code"]),
            text.count("\n", 0, found.start("code")),
        )
        for found in _FENCED.finditer(text)
    ]


def blocks_of(page, language):
    return [block for block in blocks_in(page.read_text()) if block.language == language]


def scripts_of(page):
    """Joins the blocks that are run alike. Each keeps its line numbers, for tracebacks."""
    scripts = defaultdict(str)
    for block in blocks_of(page, "python"):
        if not block.how.startswith(EXCERPT):
            scripts[block.how] += "\n" * (block.line - scripts[block.how].count("\n")) + block.code
    return scripts


def our_commands(code):
    """Yields the arguments of each `collective-strategy` in shell code. Variables are set to 1."""
    code = re.sub(r"\$\w+|\$\{[^}]*\}|\$\([^)]*\)", "1", code.replace("\\\n", " "))
    for line in code.splitlines():
        if "collective-strategy" not in line:
            continue
        words = shlex.shlex(line, posix=True, punctuation_chars=True)
        words.whitespace_split = True
        for word in words:
            if word == "collective-strategy":
                arguments = []
                while (word := words.get_token()) is not None and word[:1] not in "&|;<>)":
                    arguments.append(word)
                yield arguments


def run_shell(code, folder, **env):
    """Returns all that the code prints. Any command that fails fails the test."""
    path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    with subprocess.Popen(
        ["bash", "-e", "-o", "pipefail", "-c", code],
        cwd=folder,
        env={**ENVIRONMENT, "PATH": path, **env},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as shell:
        try:
            output, _ = shell.communicate(timeout=DEADLINE)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    assert shell.returncode == 0, f"{code}\nexited with {shell.returncode}:\n{output}"
    assert "ParityWarning:" not in output, output
    return output


def _run_in_worker(script):
    os.chdir(script.parent)
    sys.argv = [script.name]
    warnings.simplefilter("error", ParityWarning)
    runpy.run_path(str(script), run_name="__main__")


class TextTest(parameterized.TestCase):
    @parameterized.named_parameters((f"_{page.stem}", page) for page in PAGES)
    def test_page(self, page):
        text = page.read_text()
        blocks = blocks_in(text)
        # A block with another fence or language would escape the other checks.
        self.assertLen(re.findall(r"(?m)^[ >]*(?:```|~~~)", text), 2 * len(blocks))
        self.assertEqual(text.count("<!-- test"), sum(bool(block.how) for block in blocks))
        for block in blocks:
            self.assertIn(block.language, ("python", "sh", "text", "json", "yaml", "diff"), block)
            if block.how.startswith(EXCERPT):
                self.assertIn(block.code, (ROOT / block.how.removeprefix(EXCERPT)).read_text())
            elif block.how and block.language == "python":
                self.assertIn("script.py", block.how)
            for arguments in our_commands(block.code) if block.language == "sh" else ():
                try:
                    cli.make_parser().parse_args(arguments)
                except SystemExit as ending:  # With 0 after --help.
                    self.assertEqual(ending.code, 0, f"{arguments} does not parse")

    def test_finds_commands_among_other_words(self):
        code = (
            "A=1 srun collective-strategy run \\\n -n $N 'a b.py' & collective-strategy doctor # x"
        )
        self.assertEqual([*our_commands(code)], [["run", "-n", "1", "a b.py"], ["doctor"]])


@pytest.mark.slow
class CodeTest(parameterized.TestCase):
    def with_free_port(self, code):
        """The port that the manual names may be in use here."""
        address = loopback.reserve_address(self.enter_context(contextlib.ExitStack()))
        return code.replace("127.0.0.1:29500", address)

    @parameterized.named_parameters(
        (f"_{page.stem}_{number}", how, code)
        for page in PAGES
        for number, (how, code) in enumerate(scripts_of(page).items())
    )
    def test_python(self, how, code):
        script = pathlib.Path(self.create_tempdir()) / "script.py"
        script.write_text(self.with_free_port(code))
        if how == ON_TWO_WORKERS:
            with Workers(2, forked=True) as workers:
                workers.start(_run_in_worker, script)
                workers.results(DEADLINE)
        else:
            run_shell(how, script.parent)

    @pytest.mark.timeout(4 * DEADLINE)
    def test_tutorial(self):
        """Every step trains to the loss of the first, which is on one device."""
        setup, *steps = blocks_of(ROOT / "docs/tutorial.md", "sh")
        # `make slow-test` has done the first two, and ENVIRONMENT has the third.
        done = ["make build", "source .venv/bin/activate", 'export CUDA_VISIBLE_DEVICES=""']
        self.assertEqual(setup.code.splitlines(), done)
        clone = pathlib.Path(self.create_tempdir())
        for name in ("examples", "tests"):
            (clone / name).symlink_to(ROOT / name)
        # Builds the simulator ahead, so that it does not count against a command's deadline.
        built = os.path.dirname(simulator.environment()["COLLECTIVE_NCCL_LIBRARY"])
        output = "".join(
            run_shell(self.with_free_port(step.code), clone, SIMULATOR_FOLDER=built)
            for step in steps
        )
        one_device, *others = re.findall(r"Test loss: ([\d.]+)(.*)", output)
        self.assertLen(others, 4)
        for loss, rest in others:
            self.assertAlmostEqual(float(loss), float(one_device[0]), delta=1.5e-4)
            self.assertEqual(rest, " on 2 replicas")
        self.assertIn("restart 1 of 1", output)
        self.assertCountEqual(os.listdir(clone), ["examples", "tests"])
