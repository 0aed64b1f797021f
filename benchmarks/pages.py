"""Generated parts of the docs, which stand between <!-- name --> and <!-- /name -->."""

from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
DPI = 100


def fill(page: str, parts: dict[str, str]) -> None:
    text = (DOCS / page).read_text(encoding="utf-8")
    for name, part in parts.items():
        before, rest = text.split(opening := f"<!-- {name} -->")
        _, after = rest.split(closing := f"<!-- /{name} -->")
        text = f"{before}{opening}\n\n{part}\n\n{closing}{after}"
    (DOCS / page).write_text(text, encoding="utf-8")


def markdown(header: list[str], rows: list[list[str]], labels: int = 1) -> str:
    rule = ["---"] * labels + ["--:"] * (len(header) - labels)
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])
