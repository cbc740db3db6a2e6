"""Build the documentation site in build/docs/html. `make docs` runs this script.

The site is made of the README, every page under docs/, and the files of the repository that
those pages link to, all in the repository's own layout. The API reference is generated from the
docstrings and the command reference from the commands. A broken link or anchor fails the build.
"""

import json
import posixpath
import re
import shutil
import subprocess
import sys
from pathlib import Path

import references

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build/docs"

# A page belongs to the first section that has a pattern for it. Pages that match one pattern are
# sorted by title. A page that matches none can be reached only by links and by the search.
SECTIONS = {
    "Start": ["README.md", "docs/installing.md", "docs/tutorial.md", "docs/quickstart.*.md"],
    "Guides": ["docs/guides/*.md"],
    "Reference": ["docs/glossary.md", "docs/reference/*.md"],
    "API and commands": ["generated/*.md"],
    "Project": ["*.md", "docs/architecture.md"],
}
PICTURES = {".gif", ".jpg", ".png", ".svg"}

# The first alternative consumes a fenced block, so that nothing in code is taken for a link.
LINK = re.compile(r"(?ms)^```.*?^```|\]\((?P<path>[^)#:\s]+)(?P<anchor>#[^)]*)?\)")


class Pages:
    """The files of the site, gathered by following links."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._seen: set[str] = set()

    def add(self, path: str) -> str:
        """Add a file or folder of the repository, and return its path on the site.

        Markdown and pictures keep their paths. Any other file becomes a page that shows its text,
        and a folder becomes a page that lists its files.
        """
        source = ROOT / path
        on_site = path if source.suffix in {".md", *PICTURES} else f"{path}.md"
        if path not in self._seen:
            self._seen.add(path)
            if source.suffix in PICTURES:
                self.write(on_site, source.read_bytes())
            else:
                self.write(on_site, self._with_site_links(_markdown_of(path), on_site).encode())
        return on_site

    def write(self, path: str, content: bytes) -> None:
        (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / path).write_bytes(content)

    def _with_site_links(self, text: str, page: str) -> str:
        folder = posixpath.dirname(page)

        def replace(link: re.Match[str]) -> str:
            if not link["path"]:
                return link[0]
            target = posixpath.normpath(posixpath.join(folder, link["path"]))
            if target.startswith(("..", "/")) or not (ROOT / target).exists():
                sys.exit(f"{page} links to {link['path']}, which is not in the repository.")
            return f"]({posixpath.relpath(self.add(target), folder)}{link['anchor'] or ''})"

        return LINK.sub(replace, text)


def _markdown_of(path: str) -> str:
    source = ROOT / path
    if source.suffix == ".md":
        return source.read_text("utf-8")
    heading = f"---\nsearch:\n  exclude: true\n---\n\n# `{path}`\n\n"
    if source.is_dir():
        listing = subprocess.check_output(["git", "ls-files"], cwd=source, text=True)
        return heading + "".join(f"- [`{n}`]({source.name}/{n})\n" for n in listing.splitlines())
    return f"{heading}```{source.suffix[1:] or 'text'}\n{source.read_text('utf-8')}\n```\n"


def navigation(folder: Path) -> str:
    """Return the TOML tables that put the pages in `folder` into their sections."""
    tables, placed = [], set()
    for section, patterns in SECTIONS.items():
        entries = []
        for pattern in patterns:
            pages = sorted(set(folder.glob(pattern)) - placed, key=_title_of)
            placed.update(pages)
            entries += [page.relative_to(folder).as_posix() for page in pages]
        if entries:
            tables.append(f"\n[[project.nav]]\n{json.dumps(section)} = {json.dumps(entries)}\n")
    return "".join(tables)


def _title_of(page: Path) -> str:
    return re.findall(r"(?m)^# (.*)", page.read_text("utf-8"))[0].lower()


def main() -> int:
    shutil.rmtree(BUILD, ignore_errors=True)
    pages = Pages(BUILD / "pages")
    written = [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]
    for page in written:
        pages.add(page.relative_to(ROOT).as_posix())
    manual = "".join(page.read_text("utf-8") for page in written)
    for name, text in references.pages(manual).items():
        pages.write(f"generated/{name}.md", text.encode())
    settings = Path(__file__).with_name("zensical.toml").read_text("utf-8")
    (BUILD / "zensical.toml").write_text(settings + navigation(pages.folder), "utf-8")
    return subprocess.call([sys.executable, "-m", "zensical", "build", "--strict"], cwd=BUILD)


if __name__ == "__main__":
    sys.exit(main())
