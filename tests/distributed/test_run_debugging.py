"""Logs, terminals and `breakpoint()` under `run`."""

import os
import pathlib
import signal
import subprocess
import termios
import textwrap
import time

from absl.testing import parameterized

from tests.distributed.test_run_command import COMMAND, PREAMBLE
from tests.support.processes import DEADLINE, ENVIRONMENT, run


def read_until(descriptor, ending):
    """The test's own deadline ends the wait."""
    text = b""
    while not text.endswith(ending.encode()):
        byte = os.read(descriptor, 1)
        assert byte, text
        text += byte
    return text.decode()


class DebuggingTest(parameterized.TestCase):
    def script(self, body):
        return self.create_tempfile("script.py", PREAMBLE + textwrap.dedent(body)).full_path

    def start(self, script, env=None, **streams):
        process = subprocess.Popen(
            [*COMMAND, "-n", "2", script], env={**ENVIRONMENT, **(env or {})}, bufsize=0, **streams
        )
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        return process

    def test_logs_keep_every_line_of_every_attempt(self):
        logs = pathlib.Path(self.create_tempdir().full_path, "a b", "$c")
        script = self.script("""
            print("attempt", os.environ["COLLECTIVE_RESTARTS"])
            os.write(1, b"\\xff of %d\\n" % comm.rank)
            comm.barrier()
            sys.exit(os.environ["COLLECTIVE_RESTARTS"] == "0")
        """)
        command = [*COMMAND, "-n", 2, "--max-restarts", 1, "--log-dir", logs, script]
        result = run(*command, errors="replace")
        self.assertEqual((result.returncode, result.stdout.count("attempt")), (0, 2))
        self.assertEqual(
            {path.name: path.read_bytes() for path in logs.iterdir()},
            {
                f"rank-{rank}.log": b"attempt 0\n\xff of %d\nattempt 1\n\xff of %d\n" % (rank, rank)
                for rank in range(2)
            },
        )

    def test_a_full_disk_ends_the_log_and_not_the_job(self):
        logs = pathlib.Path(self.create_tempdir().full_path)
        (logs / "rank-1.log").symlink_to("/dev/full")
        result = run(*COMMAND, "-n", 2, "--log-dir", logs, self.script("print(1); print(2)"))
        self.assertEqual((result.returncode, result.stderr.count("No space left")), (0, 1))
        self.assertEqual((logs / "rank-0.log").read_text(), "1\n2\n")

    def test_on_a_terminal_rank_0_has_one_and_repeats_are_still_found(self):
        ours, theirs = os.openpty()
        self.addCleanup(os.close, ours)
        self.addCleanup(os.close, theirs)
        size = (30, 123)
        subprocess.run(["stty", "rows", "30", "cols", "123"], stdin=theirs, check=True)
        script = self.script("""
            print("same")
            if comm.rank == 0:
                print(tuple(os.get_terminal_size())[::-1], input("name? "))
            comm.barrier()
            print("end")
        """)
        process = self.start(script, stdin=theirs, stdout=theirs, stderr=theirs)
        self.assertEqual(read_until(ours, "name? "), "same\r\nname? ")
        os.write(ours, b"x\n")
        self.assertEqual(process.wait(DEADLINE), 0)
        os.write(theirs, b".")
        self.assertEqual(read_until(ours, "."), f"x\r\n{size} x\r\nend\r\n.")
        self.assertTrue(termios.tcgetattr(theirs)[3] & termios.ECHO)

    @parameterized.parameters(([0],), ([1],), ([0, 1],))
    def test_each_rank_at_a_breakpoint_gets_its_turn(self, ranks):
        script = self.script(f"""
            value = comm.rank
            if comm.rank in {ranks}:
                breakpoint()
            print("sum", comm.all_reduce(value))
        """)
        typed = "p 'is %d' % value\nvalue += 10\nc\n" * len(ranks)
        long_folder = self.create_tempdir("x" * 120).full_path
        result = run(*COMMAND, "-n", 2, script, input=typed, env={"TMPDIR": long_folder})
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        for rank in ranks:
            self.assertIn(f"(rank {rank}) (Pdb) 'is {rank}'", result.stdout)
        self.assertEndsWith(result.stdout, f"sum {1 + 10 * len(ranks)}\n")

    def test_stepping_over_a_collective_passes_the_turn_on(self):
        script = self.script("""
            breakpoint(commands=[]); total = None
            total = comm.all_reduce(1)
            print("sum", total, "on", comm.rank)
        """)
        result = run(*COMMAND, "-n", 2, script, input="until 8\nc\nc\n")
        self.assertEqual((result.returncode, result.stdout.count("sum 2 on")), (0, 2), result)

    def test_the_others_neither_time_out_nor_warn_meanwhile(self):
        script = self.script("""
            if comm.rank == 1:
                breakpoint()
            print("sum", comm.all_reduce(1, timeout=2))
            try:
                time.sleep(60) if comm.rank else comm.barrier(timeout=1)
            except Exception as error:
                sys.exit(type(error).__name__)
        """)
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = self.start(script, {"COLLECTIVE_WARNING_INTERVAL": "2"}, **pipes)
        read_until(process.stdout.fileno(), "(Pdb) ")
        time.sleep(3)
        output, errors = process.communicate(b"c\n", timeout=DEADLINE)
        self.assertEqual((output, errors.splitlines()[0]), (b"sum 2\n", b"DeadlineError"))

    @parameterized.parameters("end of input", "interrupt")
    def test_a_prompt_that_is_given_up_ends_the_job(self, how):
        script = self.script("comm.rank and breakpoint(); x = 1\ncomm.barrier()")
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = self.start(script, **pipes)
        read_until(process.stdout.fileno(), "(Pdb) ")
        process.send_signal(signal.SIGINT) if how == "interrupt" else process.stdin.close()
        self.assertEqual(process.wait(DEADLINE), 130 if how == "interrupt" else 1)

    def test_the_users_own_choice_of_debugger_stands(self):
        result = run(*COMMAND, "-n", 2, self.script("breakpoint()"), env={"PYTHONBREAKPOINT": "0"})
        self.assertEqual((result.returncode, result.stdout), (0, ""))
