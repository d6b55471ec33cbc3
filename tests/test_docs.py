"""The man pages and completions say what the parsers say, their readers accept them, and the docs' links hold."""

import re
import shutil
import subprocess
import sys

import pytest

from harness.dotnet import ROOT

COMMANDS = sorted(path.name for path in (ROOT / "tools").glob("dotnet-*") if not path.suffix)
SECTIONS = (
    "NAME SYNOPSIS DESCRIPTION REQUIREMENTS OPTIONS EXAMPLES FIELDS EXIT STATUS OVERHEAD SOURCE OS STABILITY SEE ALSO"
)


def output(*command):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def complete_in_bash(*words):
    script = """
        source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        $(complete -p "$1" | sed 's/.*-F //; s/ .*//') 2>/dev/null; printf '%s\\n' "${COMPREPLY[@]}"
    """
    return output("bash", "-c", script, ROOT / "completions" / "bash" / words[0], *words).split()


def test_generated_files_are_up_to_date():
    assert output(sys.executable, ROOT / "scripts" / "generate_docs.py", "--check") == ""
    assert output(sys.executable, ROOT / "scripts" / "compile_programs.py", "--check") == ""


@pytest.mark.parametrize("command", COMMANDS)
def test_man_page_has_bccs_sections_and_every_option(command):
    page = output("man", "--warnings", "--no-hyphenation", "--local-file", ROOT / "man" / "man8" / f"{command}.8")
    assert set(SECTIONS.split()) <= set(" ".join(re.findall(r"^[A-Z ]+$", page, re.MULTILINE)).split())
    options = re.findall(r"(?<![\w-])--[a-z][\w-]+", output(ROOT / "tools" / command, "--help"))
    assert [option for option in options if option not in page] == []


def test_each_link_leads_to_a_file_and_a_heading():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    pages = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\(([^)]+)\)", page.read_text())]
    assert len(links) > len(pages)
    for page, link in links:
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{page.name}: {link}"


def test_bash_completes_options_actions_and_pids():
    assert complete_in_bash("dotnet-profile", "--stack-st") == ["--stack-storage-size"]
    assert complete_in_bash("dotnet-mapgen", "me") == ["merge"]
    assert "1" in complete_in_bash("dotnet-trace-probe", "-p", "1")


@pytest.mark.parametrize("command", COMMANDS)
def test_zsh_reads_its_completion(command):
    path = ROOT / "completions" / "zsh" / f"_{command}"
    assert path.read_text().startswith(f"#compdef {command}\n")
    assert output("zsh", "--no-exec", path) == ""
