import inspect
import re
import tomllib
from pathlib import Path

import dsl

ROOT = Path(__file__).parents[2]


def test_every_package_is_listed_for_the_wheel():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    found = {
        ".".join([name, *marker.parent.relative_to(ROOT / folder).parts])
        for name, folder in settings["package-dir"].items()
        for marker in (ROOT / folder).rglob("__init__.py")
    }
    assert found == set(settings["packages"])


def test_the_api_reference_has_every_public_name_and_argument():
    rows = (ROOT / "docs" / "api.md").read_text(encoding="utf-8").splitlines()
    for name in dsl.__all__:
        (row,) = (each for each in rows if re.match(rf"\| `{name}\b", each))
        if inspect.isfunction(function := getattr(dsl, name)):
            assert all(each in row for each in inspect.signature(function).parameters), name


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", ROOT / "benchmarks" / "README.md", *(ROOT / "docs").glob("*.md")]:
        for link in re.findall(r"\]\(([\w./-]+\.\w{2,3})[#)]", page.read_text(encoding="utf-8")):
            assert (page.parent / link).exists(), f"{page.name}: {link}"
