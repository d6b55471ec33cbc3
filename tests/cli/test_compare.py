"""dotnet-profile --diff as a gate."""

import os
import subprocess

import pytest

from harness import programs

FILES = {
    "old": "Main;Heavy;Spin 3000\nMain;Light;Spin 1000\nMain;Log 20\n",
    "same": "Main;Heavy;Spin 3050\nMain;Light;Spin 980\nMain;Log 30\n",
    "slow": "Main;Heavy;Spin 3900\nMain;Light;Spin 1000\nMain;Log 20\n",
    "empty": "",
    "first": "App/7;A.B::Get;dynamicClass::lambda_method59 900\nApp/7;A.B::Put;dynamicClass::Regex3_Scan 500\n",
    "next": "App/91;A.B::Get;dynamicClass::lambda_method1 900\nApp/91;A.B::Put;dynamicClass::Regex1_Scan 500\n",
}


@pytest.fixture
def run(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    return lambda words, status: programs.run("dotnet-profile", *words.split(), cwd=tmp_path, status=status)


def test_growth_gives_status_3_and_names_the_method(run):
    result = run("--diff old slow --fail-above 10", 3)
    assert "FAILED: 4,020 to 4,920 samples (+22.4%) is over the limit of 10%" in result.stderr
    assert "  Heavy: 3,000 to 3,900 (+30.0%)\n      called by Main" in result.stderr
    assert "Grew, by self" in result.stdout and "~+" not in result.stdout


def test_json_has_the_verdict_and_every_method(run):
    (report,) = run("--diff old slow --fail-above 10% --json", 3).reports
    assert report["total"] == {"before": 4020, "after": 4920, "percent": 22.39, "noise": 284, "within_noise": False}
    assert report["gate"]["failed"] and "Heavy" in [method["name"] for method in report["gate"]["methods"]]
    assert {method["name"]: method["self"]["after"] for method in report["methods"]}["Spin"] == 4900


def test_generated_names_and_ids_that_differ_between_runs_are_matched(run):
    result = run("--diff first next --fail-above 1", 0)
    assert "No method grew or shrank." in result.stdout
    assert "App;A.B::Get;dynamicClass::lambda_method 900 900" in run("--diff first next -f", 0).stdout


def test_a_change_within_the_noise_is_marked_and_passes(run):
    result = run("--diff old same --fail-above 10 --focus Log", 0)
    assert "may be chance" in result.stderr and "~+10 +50.0% 20 30 Log" in " ".join(result.stdout.split())


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("--diff old slow --fail-above 25", 0, "PASSED"),
        ("--diff old slow --fail-above 25 --focus Heavy", 3, "(+30.0%)"),
        ("--diff old slow --fail-above 10 --ignore Heavy", 0, "PASSED"),
        ("--diff old empty --fail-above 10", 1, "holds no samples"),
        ("--diff old slow --fail-above 10 --focus Haevy", 1, "keep nothing"),
        ("--diff old slow --fail-above 10 --normalize", 2, "needs a filter"),
        ("--diff old slow --fail-above nan", 2, "not a percentage"),
        ("--from old --fail-above 10", 2, "goes with --diff"),
        ("--from old --exit-status", 2, "goes with -- COMMAND"),
    ],
)
def test_statuses(run, words, status, message):
    assert message in run(words, status).stderr


def test_a_reader_that_has_left_does_not_pass_the_gate(run, tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    command = [programs.installed("dotnet-profile"), "--diff", "old", "slow", "--fail-above", "10"]
    assert subprocess.run(command, cwd=tmp_path, stdout=writing).returncode == 3
    os.close(writing)
