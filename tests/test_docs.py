"""The manual's links lead somewhere, and its commands parse."""

import re
import shlex

import pytest

from rollout_jobs.cli import parse
from tests.support.cluster import ROOT

PAGES = sorted({*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")})
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_page
def test_every_link_and_anchor_exists(page):
    dead = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            dead.append(link)
    assert dead == []


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\(docs/([\w-]+\.md)", (ROOT / "README.md").read_text()))
    assert linked == {page.name for page in ROOT.glob("docs/*.md")}


def test_every_command_parses():
    blocks = [b for page in PAGES for b in re.findall(r"```sh\n(.*?)```", page.read_text(), re.S)]
    lines = "".join(blocks).replace("\\\n", "")
    commands = re.findall(r"^ *rollout ([^>\n]+)", lines, re.MULTILINE)
    assert len(commands) > 30
    for command in commands:
        assert parse(shlex.split(command, comments=True)).main
