"""Rewrites the pages in Doxygen's dialect, with a page for each source that they link to.

python3 docs/site/to_doxygen.py FOLDER
"""

from __future__ import annotations

import html
import re
import sys
import textwrap
from pathlib import Path

from book import (
    CONTENTS,
    HEADING,
    LABEL,
    LINK,
    ROOT,
    SPAN,
    Block,
    Page,
    is_external,
    labels_in,
    read_pages,
)

API = Path("include/chunkwise")
COURSE = Path("docs/course")
HIGHLIGHTED = {"cpp": "cpp", "hpp": "cpp", "cu": "cpp", "cuh": "cpp", "py": "py", "python": "py"}


def name_of(file: Path) -> str:
    """What the site calls a page or a source."""
    if file == CONTENTS:
        return "index"
    if file.suffix == ".md" and file.parent == CONTENTS.parent:
        return file.stem
    if file.suffix == ".md" and file.parent == COURSE:
        return "course" if file.stem == "README" else f"course-{file.stem}"
    return "file-" + re.sub(r"\W", "-", file.as_posix())


def listing(code: str, language: str) -> str:
    if language in HIGHLIGHTED:
        return f"\\code{{.{HIGHLIGHTED[language]}}}\n{code}\\endcode"
    return f"\\verbatim\n{code}\\endverbatim"


def inline(span: re.Match[str]) -> str:
    if span[1]:
        return "\\f$" + " ".join(span[1].split()) + "\\f$"
    escaped = re.sub(r"([\\@#%<>&\"]|---?|::)", r"\\\1", span[2])
    unlinked = re.sub(r"\b(\w+\(\))", r"%\1", escaped)  # Doxygen would guess the namespace.
    return f"<code>{unlinked}</code>"


class Site:
    def __init__(self, pages: dict[Path, Page]) -> None:
        self.pages = pages
        self.homes = {label: page for page in pages.values() for _, label in page.equations()}
        self.sources: set[Path] = set()  # Those linked to so far.

    def reading_order(self) -> list[Page]:
        """As the contents list them, and then the rest."""
        contents = self.pages[CONTENTS]
        rows = (line for block in contents.prose() for line in block.text.split("\n"))
        links = (LINK.search(row) for row in rows if row.startswith("|"))
        listed = [contents.resolve(link[3])[0] for link in links if link]
        paths = dict.fromkeys([CONTENTS, *listed, *self.pages])
        return [self.pages[path] for path in paths if path in self.pages]

    def address(self, page: Page, address: str) -> str | None:
        """Where a link leads on the site. A folder or a data file has no page."""
        if is_external(address):
            return address
        file, anchor = page.resolve(address)
        if file in self.pages:
            is_section = anchor in self.pages[file].anchors()[1:]
            return f"{name_of(file)}.html" + (f"#{name_of(file)}_{anchor}" if is_section else "")
        if file == API:
            return "annotated.html"
        if file.parent == API:
            return file.name.replace("_", "__").replace(".", "_8") + ".html"
        if file.suffix[1:] not in {*HIGHLIGHTED, "json"}:
            return None
        self.sources.add(file)
        return f"{name_of(file)}.html"

    def link(self, page: Page, link: re.Match[str]) -> str:
        is_image, words, address = link.groups()
        if is_image:
            source = address if is_external(address) else page.resolve(address)[0].as_posix()
            alt = html.escape(" ".join(words.split()))
            return f'\\htmlonly<img class="figure" src="{source}" alt="{alt}">\\endhtmlonly'
        target = self.address(page, address)
        return f'<a href="{target}">{words}</a>' if target else words

    def citation(self, cited: re.Match[str]) -> str:
        home = name_of(self.homes[cited[1]].path)
        return f'<a class="label" href="{home}.html#{cited[1]}">{cited[0]}</a>'

    def prose(self, page: Page, text: str) -> str:
        # Math and code stand aside while links are rewritten, as they may hold any brackets.
        spans = [inline(span) for span in SPAN.finditer(text)]
        text = SPAN.sub("\0", text)
        text = re.sub(r"\*\*([^*]+)\*\*", r"<b>\1</b>", text)  # Doxygen's own stops at a formula.
        text = LINK.sub(lambda link: self.link(page, link), text)
        text = re.sub(rf"(?<!\w)\(({LABEL.pattern})\)(?![^<>]*(?:</a>|>))", self.citation, text)
        return re.sub("\0", lambda _: spans.pop(0), text)

    def block(self, page: Page, block: Block) -> str:
        if block.language is None:
            return self.prose(page, block.text)
        if block.language != "math":
            return listing(textwrap.dedent(block.text), block.language)
        anchors = "".join(f"\\anchor {label}\n" for label in labels_in(block))
        return f"{anchors}\\f[\n{block.text}\\f]"

    def page(self, page: Page) -> str:
        name = name_of(page.path)
        ids = ["mainpage" if page.path == CONTENTS else name]
        ids += [f"{name}_{anchor}" for anchor in page.anchors()[1:]]

        def named(block: Block) -> Block:
            if block.language is not None:
                return block
            return Block(block.line, HEADING.sub(lambda h: f"{h[0]} {{#{ids.pop(0)}}}", block.text))

        return "".join(self.block(page, named(block)) for block in page.blocks)

    def source_pages(self) -> str:
        files = sorted(self.sources)
        index = "".join(f"- \\subpage {name_of(file)}\n" for file in files)
        pages = "".join(
            f"/** \\page {name_of(file)} {file}\n\\include{{lineno}} {ROOT / file}\n*/\n"
            for file in files
        )
        return f"/** \\page code The code that the pages cite\n\n{index}*/\n{pages}"


def main(folder: Path) -> None:
    site = Site(read_pages(ROOT))
    folder.mkdir(parents=True)
    for number, page in enumerate(site.reading_order()):  # Doxygen sorts pages by file name.
        path = folder / f"{number:02}-{name_of(page.path)}.md"
        path.write_text(site.page(page), encoding="utf-8")
    (folder / "sources.dox").write_text(site.source_pages(), encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
