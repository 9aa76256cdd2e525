"""Writes the reference of the command line from its parser, where a page has the marker."""

import argparse
import html
import re
from collections.abc import Iterator

from roideploy_export._cli import make_parser

MARKER = "<!-- the commands -->"


def _plain(text: str) -> str:
    """Help is not Markdown, but for its backticks."""
    parts = re.split(r"(`[^`]*`)", text.replace("%%", "%"))
    parts[::2] = [
        re.sub(r"([\\*_|\[\]])", r"\\\1", html.escape(part, False)) for part in parts[::2]
    ]
    return "".join(parts)


def _spellings(action: argparse.Action, formatter: argparse.HelpFormatter) -> str:
    if not action.option_strings:
        return f"`{action.metavar or action.dest}`"
    values = "" if action.nargs == 0 else formatter._format_args(action, action.dest.upper())
    return "<br>".join(f"`{f'{flag} {values}'.strip()}`" for flag in action.option_strings)


def _meaning(action: argparse.Action) -> str:
    text = action.help or ""
    notes = [_plain(text)] if text else []
    if action.required:
        notes.append("*(required)*")
    elif action.nargs != 0 and action.default not in (None, [], ()) and "default" not in text:
        notes.append(f"(default: `{action.default}`)")
    return " ".join(notes)


def _section(name: str, command: argparse.ArgumentParser) -> Iterator[str]:
    formatter = argparse.HelpFormatter(command.prog, width=90)
    formatter.add_usage(command.usage, command._actions, command._mutually_exclusive_groups, "")
    yield f"## {name}"
    yield _plain(command.description or "")
    yield f"```text\n{formatter.format_help().rstrip()}\n```"
    positionals, options, *groups = command._action_groups
    tables = [("argument", positionals._group_actions + options._group_actions)]
    tables += [(group.title or "argument", group._group_actions) for group in groups]
    for title, actions in tables:
        rows = [
            f"| {_spellings(action, formatter)} | {_meaning(action)} |"
            for action in actions
            if action.dest != "help" and action.help != argparse.SUPPRESS
        ]
        yield "\n".join([f"| {_plain(title)} | meaning |", "|---|---|", *rows])


def on_page_markdown(markdown: str, **_: object) -> str:
    if MARKER not in markdown:
        return markdown
    (commands,) = (a for a in make_parser()._actions if isinstance(a, argparse._SubParsersAction))
    blocks = [block for item in commands.choices.items() for block in _section(*item)]
    return markdown.replace(MARKER, "\n\n".join(blocks))
