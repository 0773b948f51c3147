"""`verify --compile` and `--simulator`, as a user meets them."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from shardwright.mock import runtime_root, tools
from shardwright.mock.ttnn_log import warnings_in
from shardwright.simulator import mesh
from shardwright.simulator.diagnosis import compile_error, simulator_stop
from shardwright.testing import MissingTool, MockError, NotSimulated, simulated_mesh
from shardwright.verify import budget, command, simulation
from shardwright.verify.levels import Level
from shardwright.verify.results import unchecked
from shardwright.verify.subject import subject_of
from shardwright.verify.supervisor import Supervisor
from support import plan_of

MANIFEST = """
version: 1
name: demo
meshes:
  one: {system: n150}
modules:
  Sound: &relu {kind: activation, function: relu, input: [1, 32, 64]}
  Asserts: {kind: sequential, input: [1, 32, 64], layers: {inner: {kind: activation, function: silu}}}
  Hangs: *relu
  Misreads: *relu
  Last: *relu
"""

# Real kernels of our own, each with one fault.
FAULTS = """
def running(source):
    def forward(self, x, **options):
        core = ttnn.CoreRangeSet([ttnn.CoreRange(ttnn.CoreCoord(0, 0), ttnn.CoreCoord(0, 0))])
        kernel = ttnn.KernelDescriptor(
            kernel_source="void kernel_main() { %s }" % source,
            source_type=ttnn.KernelDescriptor.SourceType.SOURCE_CODE,
            core_ranges=core,
            config=ttnn.ReaderConfigDescriptor(),
        )
        return ttnn.generic_op([x, x], ttnn.ProgramDescriptor(kernels=[kernel], semaphores=[], cbs=[]))
    return forward

def with_a_faulty_child(self, *arguments, init=Asserts.__init__):
    init(self, *arguments)
    self.inner.forward = running('constexpr int n = 9; static_assert(n < 8, "too wide");').__get__(self.inner)

Asserts.__init__ = with_a_faulty_child
Hangs.forward = running("for (;;) asm volatile(\\"\\");")
Misreads.forward = running("asm volatile(\\"lw zero, 1(sp)\\");")
"""


@pytest.fixture
def manifest(cli):
    Path("demo.yaml").write_text(MANIFEST)
    return "demo.yaml"


@pytest.fixture
def faulty(cli, manifest):
    assert cli("generate", manifest).exit_code == 0
    file = Path("generated/demo/one.py")
    file.write_text(file.read_text() + FAULTS)
    return manifest, "--generated", "generated"


@pytest.fixture
def pretended_sfpi(tmp_path, monkeypatch):
    """Enough for what is decided before anything runs."""
    (tmp_path / tools.COMPILER).parent.mkdir(parents=True)
    (tmp_path / tools.COMPILER).touch(0o755)
    monkeypatch.setenv("SHARDWRIGHT_SFPI", str(tmp_path))
    monkeypatch.delenv("SHARDWRIGHT_SIMULATOR", raising=False)


def test_a_compile_error_shows_its_assertion_and_layer(sfpi, cli, faulty):
    run = cli("verify", *faulty, "--compile", "--fit-only", "--module", "Sound", "--module", "Asserts", "--json")
    report = json.loads(run.stdout)
    sound, failed = report["cases"]
    assert (run.exit_code, report["level"], sound["checked"]) == (1, "compile", ["fit", "hazards", "compilation"])
    assert "at ttnn.generic_op of layer `inner`" in failed["failure"]
    assert "does not compile: static assertion failed: too wide" in failed["failure"]
    assert len(failed["failure"]) < 300


def test_a_hang_and_a_stop_fail_their_own_cases(simulator, cli, faulty, monkeypatch):
    simulator("wh")
    monkeypatch.setattr(budget, "LEAST_HANG_SECONDS", 3)
    run = cli("verify", *faulty, "--json", "--simulator")
    report = json.loads(run.stdout)
    sound, asserts, hangs, misreads, last = report["cases"]
    assert (run.exit_code, report["level"], report["source"]) == (1, "simulator", "simulator")
    assert sound["checked"] == last["checked"] == ["fit", "compilation", "values"]
    assert "static assertion failed: too wide" in asserts["failure"]
    assert "in the cold call, at ttnn.generic_op, its kernels had not finished" in hangs["failure"]
    assert "at ttnn.generic_op, the simulator stopped a kernel that did what the hardware" in misreads["failure"]
    assert not misreads["simulator_lacks"]


AS_ON_A_CARD = """
from shardwright.cli import main
from shardwright.testing import simulated_mesh

with simulated_mesh("n150"):  # leaves ttnn's variables set, so that the child takes ttsim for a card
    pass
main(["verify", "demo.yaml", "--module", "Sound", "--device", "--json"])
"""


@pytest.mark.slow_kernels
def test_device_gets_values_and_times_from_real_kernels(simulator, manifest):
    simulator("wh")
    run = subprocess.run([sys.executable, "-c", AS_ON_A_CARD], capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stdout + run.stderr
    report = json.JSONDecoder().raw_decode(run.stdout, run.stdout.index("{\n"))[0]  # ttsim prints there too
    (case,) = report["cases"]
    assert (report["level"], report["source"]) == ("device", "simulator")
    assert "values" in case["checked"] and case["measured_seconds"] > 0


COMPILER_LOG = """TT_THROW @ /project/tt_metal/impl/program/program.cpp:120: tt::exception
info:
Failed to generate binaries for reader_conv TT_THROW @ /project/tt_metal/jit_build/build.cpp:60: tt::exception
ncrisc build failed. Log: In file included from /a/ncrisck.cc:21:
/a/b/noc.h:5:1: warning: unused variable 'x'
/a/b/reader.cpp:88:46: error: static assertion failed
   88 |     static_assert(read_bytes <= NOC_MAX_BURST_SIZE);
/a/b/reader.cpp:88:46: note: the comparison reduces to '(9216 <= 8192)'
"""


def test_the_compilers_log_is_cut_down_to_its_assertion():
    assert compile_error(COMPILER_LOG) == (
        "the kernel reader_conv does not compile: static assertion failed in "
        "`static_assert(read_bytes <= NOC_MAX_BURST_SIZE);`, with (9216 <= 8192) (reader.cpp:88)"
    )
    assert compile_error("Out of Memory: Not enough space") is None


@pytest.mark.parametrize(
    ("line", "is_simulators"),
    [
        ("UndefinedBehavior: noc_cmd_ctrl: read: alignment of src_addr=0x6 and dst_addr=0x20 does not match", False),
        ("NonContractualBehavior: rv32_mem_rd: unaligned addr=0x1717 size=4", False),
        ("UnimplementedFunctionality: noc_cmd_ctrl: multicast: alignment of src_addr=0x15620", True),
        ("UndefinedBehavior: tensix_unpacr: unpack_to_dst=0 in_data_format=0 out_data_format=0", True),
    ],
)
def test_a_stop_is_the_kernels_fault_or_the_simulators(line, is_simulators):
    stop = simulator_stop(f"[0] 4.6 seconds (0.0 KHz)\n[4933] ERROR: {line}\n")
    assert stop.is_simulators == is_simulators == ("does not implement" in str(stop))
    assert line in str(stop)
    assert simulator_stop(f"[1] ERROR: {line}", in_a_layer=False).is_simulators


@pytest.mark.parametrize(
    "entry",
    [
        "2026-01-01 10:00:00.100 | warning  | {:>15} | {} (a.cpp:1)\n",
        "\x1b[90m2026-01-01 10:00:00.100\x1b[0m | warning  | \x1b[35m{:>15}\x1b[0m | "
        "\x1b[37m{}\x1b[0m \x1b[90m(a.cpp:1)\x1b[0m\n",
    ],
    ids=["plain", "coloured"],
)
def test_ttnns_warnings_are_kept_but_for_those_of_our_own_cluster(entry):
    ours = entry.format("UMD", "Chip 1 has inconsistent Tensix harvesting information")
    log = ours + entry.format("Op", "HiFi4 with fp32 accumulation may be inexact") + ours
    assert warnings_in(log) == ["HiFi4 with fp32 accumulation may be inexact"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--simulator"], f"SHARDWRIGHT_SIMULATOR is not set. Download its libraries.* from {tools.TTSIM_RELEASES}"),
        (["--simulator", "nowhere"], "nowhere is not a folder"),
        (["--simulator", "compiler"], rf"needs libttsim_wh\w*.so, which is not in .* {tools.TTSIM_RELEASES}"),
        (["--simulator", "."], "does not load as a ttsim library"),
        (["--simulator", ".", "--compile"], "--compile and --simulator are levels"),
        (["--simulator", ".", "--fit-only"], "Use --compile"),
    ],
)
def test_a_missing_simulator(cli, manifest, pretended_sfpi, arguments, message):
    Path(tools._library_name("wh")).write_text("<html>Not Found</html>")
    run = cli("verify", manifest, *arguments)
    assert (run.exit_code, run.stdout) == (2, "")
    assert re.search(message, run.stderr)


def test_a_missing_compiler(cli, manifest, monkeypatch):
    monkeypatch.setenv("SHARDWRIGHT_SFPI", "nowhere")
    run = cli("verify", manifest, "--compile")
    assert run.exit_code == 2
    assert "SHARDWRIGHT_SFPI is nowhere" in run.stderr and tools.SFPI_RELEASES in run.stderr


def test_a_kernel_cache_that_cannot_be_made_is_no_failure_of_a_layer(cli, manifest, pretended_sfpi, monkeypatch):
    monkeypatch.setenv("SHARDWRIGHT_KERNEL_CACHE", str(manifest))
    run = cli("verify", manifest, "--compile", "--module", "Sound")
    assert (run.exit_code, run.stdout) == (2, "")
    assert "Set SHARDWRIGHT_KERNEL_CACHE to another folder" in run.stderr


def test_simulated_mesh_says_what_it_lacks(pretended_sfpi):
    with pytest.raises(MissingTool, match="ttsim"), simulated_mesh("n150"):
        pass
    with pytest.raises(NotSimulated, match="not 4x8"), simulated_mesh("galaxy"):
        pass


def test_what_the_simulator_cannot_take_is_compiled_and_said_beforehand(tmp_path, monkeypatch):
    (tmp_path / tools._library_name("wh")).touch()
    monkeypatch.setattr(simulation, "chips_on_pcie", lambda library: 1)
    linear = {"kind": "linear", "out_features": 4096, "input": [[1, 32, 64], [1, 2**17, 64]]}

    def divided(mesh, at_any_cost=False):
        (planned,) = plan_of(linear, mesh).meshes
        subject = subject_of(planned, planned.modules[0], "auto", Level("simulator", tmp_path))
        parts, notes = simulation.divide(subject, at_any_cost)
        return [(part.level.name, [trial.shape[1] for trial in part.trials]) for part in parts], " ".join(notes)

    parts, note = divided({})
    assert parts == [("simulator", [32]), ("compile", [2**17])] and "1x131072x64, is too large to simulate" in note
    assert divided({}, at_any_cost=True) == ([("simulator", [32, 2**17])], "")
    parts, note = divided({"system": "galaxy", "shape": [1, 2]})
    assert parts == [("compile", [32, 2**17])] and "it uses 4 links" in note


def test_one_process_simulates_one_fabric(pretended_sfpi, monkeypatch):
    monkeypatch.setattr(mesh, "find_library", lambda folder, build: build)
    monkeypatch.setattr(runtime_root, "_pointed_at", "simulates wh_x8 with a grid of 8x8 and a line fabric")
    with (
        pytest.raises(MockError, match=r"another process .* ring"),
        simulated_mesh("t3k", fabric="ring", simulator="."),
    ):
        pass


def ending_with(failure):
    """In place of `Supervisor._serve`, for what the report makes of a child's results."""
    return lambda self, waiting: self._finish(waiting, unchecked(waiting[0].job.subject, failure))


def test_a_run_that_simulated_nothing_says_so(cli, pretended_sfpi, monkeypatch):
    Path("demo.yaml").write_text(MANIFEST.replace("n150", "galaxy, shape: [1, 2]"))
    monkeypatch.setattr(Supervisor, "_serve", ending_with("refused"))
    report = command.verify(["demo.yaml"], modules=["Sound"], simulator=".")
    assert (report.level, report.source) == ("simulator", "mock")
    assert "No case could be simulated" in report.as_text() and "on ttsim" not in report.as_text()


@pytest.mark.parametrize("cause", [compile_error(COMPILER_LOG), "RuntimeError: Compiler version probe failed for g++"])
def test_a_compiler_that_cannot_build_the_firmware_gets_the_blame(manifest, pretended_sfpi, monkeypatch, cause):
    monkeypatch.setattr(Supervisor, "_serve", ending_with(f"in opening the mesh, {cause}"))
    (note,) = command.verify([manifest], modules=["Sound"], compile_kernels=True).notes
    assert tools.SFPI_RELEASES in note


RISKY = """
def forward(self, x):
    config = ttnn.WormholeComputeKernelConfig(math_fidelity=ttnn.MathFidelity.HiFi4, fp32_dest_acc_en=True)
    ttnn.matmul(x, x, transpose_b=True, compute_kernel_config=config).deallocate()
    return ttnn.relu(x)

Sound.forward = forward
"""


def test_warnings_of_ttnn_and_of_the_mock_reach_the_report(cli, manifest):
    assert cli("generate", manifest).exit_code == 0
    file = Path("generated/demo/one.py")
    file.write_text(file.read_text() + RISKY)
    report = command.verify([manifest], modules=["Sound"], generated=Path("generated"))
    assert report.passed, report.as_text()
    assert {note.partition(":")[0] for note in report.notes if "HiFi4" in note} == {"ttnn warned", "The mock warned"}


WAITS = """
import pathlib, subprocess, time

def wait(self, x):
    pathlib.Path("waiting.new").write_text(str(subprocess.Popen(["sleep", "600"]).pid))
    pathlib.Path("waiting.new").rename("waiting")
    time.sleep(600)

Asserts.forward = wait
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_reports_and_leaves_nothing(cli, manifest, number):
    assert cli("generate", manifest).exit_code == 0
    file = Path("generated/demo/one.py")
    file.write_text(file.read_text() + WAITS)
    Path("scratch").mkdir()
    with subprocess.Popen(
        [sys.executable, "-m", "shardwright", "verify", manifest, "--generated", "generated"],
        env={**os.environ, "TMPDIR": str(Path("scratch").absolute())},
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),  # a test runner in the background ignores Ctrl-C
    ) as process:
        while process.poll() is None and not Path("waiting").exists():
            time.sleep(0.1)
        process.send_signal(number)
        output = " ".join(process.communicate(timeout=60)[0].split())
    assert process.returncode == 128 + number
    assert "Sound 1x32x64 ok" in output and "4 of 5 cases were not checked" in output
    assert list(Path("scratch").iterdir()) == []
    grandchild = Path("/proc", Path("waiting").read_text(), "cmdline")
    assert not grandchild.exists() or not grandchild.read_text()
