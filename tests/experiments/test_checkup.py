"""The checkup's deadlines, turns and verdicts, with jobs that take no time to compile."""

import contextlib
import inspect
import math
import os
import pkgutil
import subprocess
import venv

import jax
import psutil
import pytest

from experiments.benchmarks import ours
from experiments.benchmarks.kernels import count_kernels, is_product, origins
from experiments.benchmarks.race import ROOT
from experiments.checkup import machine, plan, records, summary
from experiments.checkup.__main__ import main
from experiments.checkup.ladder import climb
from experiments.checkup.stages import Job, run_stage
from tests.experiments.checkup_jobs import crash, hang_with_a_child, work


def toy(name, function=work, options=(), **settings):
    return Job(name, f"{function.__module__}:{function.__name__}", dict(options), **settings)


def run(folder, jobs, at_once=1, seconds=60):
    run_stage(folder, "stage", jobs, at_once, seconds)
    return records.read(folder)


def test_a_job_is_timed_while_no_other_works(tmp_path):
    jobs = [
        toy("slow", options={"prepares": 1, "times": 0.2}),
        toy("quick", options={"times": 1.2}),
    ]
    found = run(tmp_path, jobs, at_once=2)
    first, second = records.select(found, "timed")
    assert first["ended"] <= second["began"]
    for prepared in records.select(found, "prepared"):
        assert not first["began"] < prepared["at"] < first["ended"]
    assert records.problems(found) == []


def test_a_crash_is_named_keeps_its_results_and_spares_the_next_job(tmp_path):
    found = run(tmp_path, [toy("bad", crash), toy("cell", crash, may_fail=True), toy("good")])
    assert records.problems(found) == ["stage, bad: status 1: ValueError: no such precision"]
    assert [x["job"] for x in records.select(found, "partial")] == ["bad", "cell"]
    assert records.select(found, "timed", job="good")
    assert "cell: status 1: ValueError" in (tmp_path / "summary.md").read_text()
    assert "in crash" in (tmp_path / "jobs.log").read_text()


@pytest.mark.parametrize(
    ("phase", "limit"), [("prepares", "patience"), ("times", "patience"), ("times", "longest_turn")]
)
def test_a_job_that_hangs_leaves_time_for_the_next(tmp_path, phase, limit):
    found = run(tmp_path, [toy("hung", options={phase: 600}, **{limit: 0.01}), toy("next")])
    assert records.select(found, "ended")[0]["seconds"] < 30
    assert records.problems(found) == ["stage, hung: ran out of time"]
    assert bool(records.select(found, "prepared", job="hung")) == (phase == "times")
    assert records.select(found, "timed", job="next")


def test_the_deadline_ends_a_job_and_its_children(tmp_path):
    found = run(tmp_path, [toy("hung", hang_with_a_child, patience=99), toy("late")], seconds=3)
    assert records.problems(found) == [
        "stage, hung: ran out of time",
        "stage, late: had no time to start",
    ]
    [child] = records.select(found, "child")
    with contextlib.suppress(psutil.NoSuchProcess):
        _, alive = psutil.wait_procs([psutil.Process(child["pid"])], timeout=0.5)
        assert all(x.status() == psutil.STATUS_ZOMBIE for x in alive)


def test_failing_and_unfinished_tests_are_named_even_if_pytest_dies(tmp_path):
    tests = tmp_path / "test_toys.py"
    tests.write_text(
        "import os\n"
        "def test_good(): pass\n"
        "def test_bad(): assert 1 == 2\n"
        "def test_fatal(): os._exit(9)\n"
    )
    options = {"tests": [str(tests)], "workers": 1}
    bare = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    job = Job("pytest", "experiments.checkup.suite:run", options, bare, log="tests.log")
    died, failed, unfinished = records.problems(run(tmp_path, [job]))
    assert "status 9" in died
    assert failed.endswith("::test_bad` failed: assert 1 == 2")
    assert unfinished.endswith("::test_fatal` did not finish")
    assert "::test_good PASSED" in (tmp_path / "tests.log").read_text()


def test_a_digest_that_differs_and_a_stage_that_did_not_end_are_problems():
    digests = {"resumed": "b", "first": "a", "second": "a"}
    found = [{"kind": "digest", "job": name, "digest": x} for name, x in digests.items()]
    found += [{"kind": "facts", "stages": ["grid", "tests"]}, {"kind": "ended", "stage": "grid"}]
    assert records.problems(found) == [
        "determinism: the resumed run ended in another state than the first",
        "not finished: tests",
    ]


@pytest.mark.parametrize(("score", "is_met"), [(45.0, True), (44.9, False)])
def test_speed_meets_its_aim_only_with_the_return_and_is_judged_only_on_a_gpu(score, is_met):
    whole = {"kind": "whole", "rate": 6e7, "score": score, "seconds": 1, "compile_seconds": 9}
    on_gpu = summary.summarize([{"kind": "facts", "platform": "gpu"}, whole])
    assert f"| 60 M, reaching {score} | {is_met} |" in on_gpu
    faster = {"kind": "not deterministic", "rate": 8e7}
    assert "determinism costs 25%" in summary.summarize([whole, faster])
    assert "Aims" not in summary.summarize([{"kind": "facts", "platform": "cpu"}, whole])


def test_the_ladder_gives_the_slowest_seed_of_the_first_rung_that_all_seeds_pass():
    scores = {1: [50, 40], 2: [math.nan, 50], 3: [45, 46], 4: [50, 50]}

    def train(seed, steps):
        return steps - seed / 2, scores[steps][seed]

    assert climb(train, [1, 2, 3, 4], [0, 1], 45) == 3
    assert climb(train, [1, 2, 3, 4], [0, 1], 51) is None


def test_the_plan_for_a_gpu_names_real_functions_settings_and_tests():
    chosen = plan.Plan(on_gpu=True, cores=16, has_xdist=True)
    for job in (job for stage in plan.WEIGHTS for job in getattr(chosen, stage)()):
        inspect.signature(pkgutil.resolve_name(job.target)).bind(None, **job.options)
        paths = (x.removeprefix("--ignore=") for x in job.options.get("tests", ()))
        assert all((ROOT / path).exists() for path in paths)
        if "num_envs" in job.options.get("changes", ()):
            ours.preset_agent(plan.PRESET, job.options["changes"])


def test_a_gpu_profile_counts_the_cards_streams_and_not_the_hosts_launching():
    def plane(name, *lines):
        event = 'events {metadata_id: 1 duration_ps: 2000000 stats {metadata_id: 1 str_value: "a"}}'
        names = 'event_metadata {key: 1 value {id: 1 name: "kernel"}}'
        names += ' stat_metadata {key: 1 value {id: 1 name: "hlo_op"}}'
        body = " ".join(f'lines {{name: "{line}" {event} {event}}}' for line in lines)
        return f'planes {{name: "{name}" {body} {names}}}'

    text = plane("/host:CPU", "python") + plane("/device:GPU:0", "Stream #13", "XLA Ops")
    seconds, launches = count_kernels(jax.profiler.ProfileData.from_text_proto(text))
    assert (seconds, launches) == ({"a": pytest.approx(4e-6)}, {"a": 2})


def test_a_product_is_known_by_its_instruction_or_as_a_kernel_of_cublas():
    found = origins("%dot.1 = f32[2] dot(%a, %b)\n%add.2 = f32[2] add(%a, %b)")
    products = [
        "dot.1",
        "void cutlass::Kernel2<cutlass_80_tensorop_s1688gemm_128x64_32x3_nt_align1>",
        "sm90_xmma_gemm_f32f32_tf32f32_f32_tn_n_tilesize64x128x32",
    ]
    assert [x for x in [*products, "add.2", "memcpy32_post"] if is_product(x, found)] == products


def test_absent_and_old_packages_are_unmet():
    required = ["pytest", "pytest>=1.10", "pytest>=999", "no-such-package"]
    assert machine.unmet(required) == required[2:]


def test_a_python_without_packages_names_them_and_writes_to_out(tmp_path):
    # Jobs run in `sys.executable`, so only an environment of its own keeps packages from them.
    venv.create(tmp_path / "bare", symlinks=True)
    done = subprocess.run(
        [tmp_path / "bare/bin/python", "-m", "experiments.checkup"],
        cwd=ROOT,
        env={**os.environ, "OUT": str(tmp_path / "out"), "PYTHONPATH": ""},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert "'pydantic>=" in done.stdout.partition("setup")[0]
    assert "No module named 'jax'" in (tmp_path / "out/summary.md").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["gird"], "unknown stage gird"),
        (["--seconds", "nan"], "--seconds must be positive"),
        ([], "File exists; name another --out"),
    ],
)
def test_bad_arguments_and_earlier_results_are_refused(arguments, message, tmp_path, capsys):
    (tmp_path / records.FILE).touch()
    with pytest.raises(SystemExit, match="2"):
        main([*arguments, "--out", str(tmp_path)])
    assert message in capsys.readouterr().err
