"""Links within the repository lead somewhere."""

import os
from urllib.parse import unquote, urlsplit

import pytest

from docs.pages import PAGES, ROOT, anchors, inlines


def links(page):
    """Each relative link's file, from the root, and its anchor."""
    for token in inlines(page):
        if token.type in ("link_open", "image"):
            link = urlsplit(token.attrs.get("href") or token.attrs["src"])
            if not link.scheme:
                target = os.path.normpath(os.path.join(os.path.dirname(page), unquote(link.path)))
                yield target if link.path else page, link.fragment


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    assert [target for target, _ in links(page) if not (ROOT / target).exists()] == []
    assert [(target, anchor) for target, anchor in links(page) if anchor and anchor not in anchors(target)] == []


def test_the_readme_leads_to_every_page():
    assert set(PAGES) - {"README.md"} - {target for target, _ in links("README.md")} == set()
