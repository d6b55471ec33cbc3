"""Writes what follows from the commands' parsers: each man page's OPTIONS, and the shell completions.

With --check, it only lists the files that are out of date.
"""

import argparse
import importlib
import re
import sys
import textwrap

import shtab

from project import ROOT, commands

OPTIONS_SECTION = re.compile(r'^\.SH "?OPTIONS"?\n(.*?)(?=^\.SH )', re.MULTILINE | re.DOTALL)
NOTICE = '.\\" `make generate` writes this section from the parser.'

LIST_PIDS = {"bash": "_dotnet_bpf_pids() {\n  (cd /proc && compgen -G \"$1*\" -X '*[!0-9]*')\n}"}
COMPLETERS = {
    "DIR": shtab.DIRECTORY,
    "FILE": shtab.FILE,
    "TRACE": shtab.FILE,
    "PID": {"bash": "_dotnet_bpf_pids", "zsh": "_pids"},
}


def roff(text):
    return text.replace("\\", "\\e").replace("-", "\\-").replace("'", "\\(aq").replace("`", "\\(ga")


def paragraph(text):
    lines = textwrap.wrap(roff(text), 100, break_long_words=False, break_on_hyphens=False)
    return [f"\\&{line}" if line.startswith(".") else line for line in lines]


def value_names(action):
    if action.nargs == 0:
        return []
    if action.metavar:
        return list(action.metavar) if isinstance(action.metavar, tuple) else [action.metavar]
    return ["{" + ",".join(map(str, action.choices)) + "}" if action.choices else action.dest.upper()]


def heading(action):
    flags = ", ".join(f"\\fB{roff(flag)}\\fR" for flag in action.option_strings)
    values = " ".join(f"\\fI{roff(name)}\\fR" for name in value_names(action))
    if action.option_strings and action.nargs == argparse.OPTIONAL:
        values = f"[{values}]"
    return f"{flags} {values}".strip()


def subcommands(parser):
    actions = (action for action in parser._actions if isinstance(action, argparse._SubParsersAction))
    return {name: subparser for action in actions for name, subparser in action.choices.items()}


def option_lines(parser):
    titles = {parser._positionals.title, parser._optionals.title}
    for group in parser._action_groups:
        if group.title not in titles:
            yield f".SS {roff(group.title.capitalize())}"
        for action in group._group_actions:
            if action.help != argparse.SUPPRESS and not isinstance(action, argparse._SubParsersAction):
                yield from (".TP", heading(action), *paragraph(parser._get_formatter()._expand_help(action)))
    for subparser in subcommands(parser).values():
        yield f".SS {roff(subparser.prog)}"
        yield from option_lines(subparser)


def man_page(path, parser):
    page = path.read_text()
    section = OPTIONS_SECTION.search(page) or sys.exit(f"{path} has no OPTIONS section.")
    return page[: section.start(1)] + "\n".join([NOTICE, *option_lines(parser), ""]) + page[section.end(1) :]


def add_completers(parser):
    for action in parser._actions:
        for name in value_names(action):
            if name in COMPLETERS:
                action.complete = COMPLETERS[name]
    for subparser in subcommands(parser).values():
        add_completers(subparser)


def generated_files(name, module):
    parser = importlib.import_module(module).build_parser()
    page = ROOT / "man" / "man8" / f"{name}.8"
    yield page, man_page(page, parser)
    add_completers(parser)
    yield ROOT / "completions" / "bash" / name, shtab.complete(parser, "bash", preamble=LIST_PIDS) + "\n"
    yield ROOT / "completions" / "zsh" / f"_{name}", shtab.complete(parser, "zsh") + "\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    parser.add_argument("names", nargs="*", metavar="COMMAND", default=commands())
    options = parser.parse_args()
    files = (file for name in options.names for file in generated_files(name, commands()[name]))
    stale = {path: text for path, text in files if not path.exists() or path.read_text() != text}
    if stale and options.check:
        sys.exit(f"Out of date: {' '.join(str(path.relative_to(ROOT)) for path in stale)}. Run: make generate")
    for path, text in stale.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        print(f"Wrote {path.relative_to(ROOT)}")


if __name__ == "__main__":
    main()
