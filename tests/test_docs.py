"""The manual: the completeness of the API reference, and the targets of relative links."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

import muzero

ROOT = Path(__file__).parents[1]
PAGE_PATHS = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
API_PAGE_PATH = ROOT / "docs/api.md"


def read_prose(page_path):
    """Return the Markdown of `page_path` without its fenced code blocks, whose comments resemble headings."""
    return re.sub(r"^```.*?^```", "", page_path.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)


def read_headings(page_path):
    return re.findall(r"^#+ (.+)$", read_prose(page_path), re.MULTILINE)


def read_anchors(page_path):
    """Return the anchors that GitHub generates for the headings of `page_path`. Duplicates get -1, -2 and so on."""
    slugs = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in read_headings(page_path)]
    return {*slugs, *(f"{slug}-{index}" for slug in slugs for index in range(1, slugs.count(slug)))}


def find_broken_links(page_path):
    """Return the relative links in `page_path` whose file or heading does not exist."""
    prose = re.sub(r"`[^`]*`", "", read_prose(page_path))
    broken_links = []
    for link in re.findall(r"\]\(([^)\s]+)[^)]*\)", prose):
        url = urlsplit(link)
        if url.scheme or url.netloc:
            continue
        target_path = page_path.parent / unquote(url.path) if url.path else page_path
        needs_heading = url.fragment and target_path.suffix == ".md"
        if not target_path.exists() or (needs_heading and url.fragment not in read_anchors(target_path)):
            broken_links.append(link)
    return broken_links


def test_the_api_reference_has_a_heading_for_every_exported_name():
    documented_names = re.findall(r"`(\w+)`", " ".join(read_headings(API_PAGE_PATH)))
    assert sorted(documented_names) == sorted(muzero.__all__)


def test_the_api_reference_has_a_row_for_every_batch_field():
    section = read_prose(API_PAGE_PATH).partition("### `Batch`\n")[2].partition("\n#")[0]
    assert tuple(re.findall(r"^\| `(\w+)` \|", section, re.MULTILINE)) == muzero.Batch._fields


@pytest.mark.parametrize("page_path", PAGE_PATHS, ids=lambda page_path: page_path.name)
def test_relative_links_resolve(page_path):
    assert find_broken_links(page_path) == []


def test_missing_files_and_headings_are_detected(tmp_path):
    (tmp_path / "other.md").write_text("# W&B\n## `load` it\n## W&B\n```sh\n# comment\n```\n", encoding="utf-8")
    valid_links = ["other.md", "other.md#wb", "other.md#wb-1", "other.md#load-it", "#title", "https://example.org/a"]
    expected_links = ["missing.md", "other.md#wb-2", "other.md#comment", "#wb"]
    page_path = tmp_path / "page.md"
    links = " ".join(f"[`text`]({link})" for link in valid_links + expected_links)
    page_path.write_text(f"# Title\n{links} `functions[0](argument)`\n", encoding="utf-8")
    assert find_broken_links(page_path) == expected_links
